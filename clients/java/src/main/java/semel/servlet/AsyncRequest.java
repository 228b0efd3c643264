package semel.servlet;

import jakarta.servlet.AsyncContext;
import jakarta.servlet.AsyncEvent;
import jakarta.servlet.AsyncListener;
import jakarta.servlet.ServletContext;
import jakarta.servlet.ServletException;
import jakarta.servlet.ServletRequest;
import jakarta.servlet.ServletResponse;
import jakarta.servlet.http.HttpServletRequest;
import jakarta.servlet.http.HttpServletRequestWrapper;
import java.util.concurrent.TimeoutException;
import java.util.concurrent.atomic.AtomicInteger;

/** A request that tells the filter how its asynchronous processing ends. */
final class AsyncRequest extends HttpServletRequestWrapper {
  /** What the filter does at each point. */
  interface Watcher {
    /** Returns the response that the application must write to. */
    ServletResponse response();

    /** The application is about to complete the response, which can still be written. */
    void completing();

    /** The processing has timed out or failed. The application may still answer. */
    void interrupted(Throwable cause);

    /** The container has completed the response, perhaps without the application. */
    void completed();
  }

  private final Watcher watcher;
  private final AtomicInteger starts = new AtomicInteger();

  AsyncRequest(HttpServletRequest request, Watcher watcher) {
    super(request);
    this.watcher = watcher;
  }

  /** Counts the starts. A dispatch in which this number grows does not end the response. */
  int starts() {
    return starts.get();
  }

  @Override
  public AsyncContext startAsync() {
    return startAsync(this, watcher.response());
  }

  @Override
  public AsyncContext startAsync(ServletRequest request, ServletResponse response) {
    var context = super.startAsync(request, response);
    starts.incrementAndGet();
    context.addListener(new Listener());
    return new Context(context, watcher);
  }

  @Override
  public AsyncContext getAsyncContext() {
    return new Context(super.getAsyncContext(), watcher);
  }

  private final class Listener implements AsyncListener {
    @Override
    public void onComplete(AsyncEvent event) {
      watcher.completed();
    }

    @Override
    public void onTimeout(AsyncEvent event) {
      watcher.interrupted(new TimeoutException());
    }

    @Override
    public void onError(AsyncEvent event) {
      watcher.interrupted(new ServletException(event.getThrowable()));
    }

    /** Each start drops the listeners, and {@code startAsync} then adds a new one. */
    @Override
    public void onStartAsync(AsyncEvent event) {}
  }

  private record Context(AsyncContext inner, Watcher watcher) implements AsyncContext {
    @Override
    public void complete() {
      watcher.completing();
      inner.complete();
    }

    @Override
    public ServletRequest getRequest() {
      return inner.getRequest();
    }

    @Override
    public ServletResponse getResponse() {
      return inner.getResponse();
    }

    @Override
    public boolean hasOriginalRequestAndResponse() {
      return inner.hasOriginalRequestAndResponse();
    }

    @Override
    public void dispatch() {
      inner.dispatch();
    }

    @Override
    public void dispatch(String path) {
      inner.dispatch(path);
    }

    @Override
    public void dispatch(ServletContext context, String path) {
      inner.dispatch(context, path);
    }

    @Override
    public void start(Runnable task) {
      inner.start(task);
    }

    @Override
    public void addListener(AsyncListener listener) {
      inner.addListener(listener);
    }

    @Override
    public void addListener(
        AsyncListener listener, ServletRequest request, ServletResponse response) {
      inner.addListener(listener, request, response);
    }

    @Override
    public <T extends AsyncListener> T createListener(Class<T> type) throws ServletException {
      return inner.createListener(type);
    }

    @Override
    public void setTimeout(long millis) {
      inner.setTimeout(millis);
    }

    @Override
    public long getTimeout() {
      return inner.getTimeout();
    }
  }
}
