package semel.servlet;

import com.google.protobuf.ByteString;
import jakarta.servlet.ServletOutputStream;
import jakarta.servlet.ServletRequest;
import jakarta.servlet.http.HttpServletResponse;
import java.io.IOException;
import java.io.PrintWriter;
import java.util.concurrent.Semaphore;
import java.util.function.Consumer;
import semel.Client;

/**
 * The application's response, which is held back until its key is settled and then passes freely.
 *
 * <p>A response that is held back is not committed by a flush. So a framework that fails midway
 * still sets its error's status, and does not end a broken stream as if it were whole.
 */
final class HeldResponse extends ReadResponse {
  /** Settles the key of a response that is too large to hold, and releases the response. */
  interface Overflow {
    void settle() throws IOException;
  }

  private final HeldBody stream;
  private final Semaphore room;
  private final Overflow overflow;
  private final ByteString.Output held = ByteString.newOutput();
  private Headers toAdd;
  private PrintWriter writer;
  private String writerCharset;
  private boolean usesStream;
  private boolean isError;
  private String errorMessage;
  private volatile boolean isHeld = true;
  private volatile boolean hasEnded;
  private volatile boolean hasFreshStatus;

  /** The headers {@code toAdd} are added last, so that the application cannot replace them. */
  HeldResponse(
      ServletRequest request,
      HttpServletResponse response,
      Headers toAdd,
      Semaphore room,
      Consumer<String> onCosts,
      Overflow overflow) {
    super(response, onCosts);
    this.toAdd = toAdd;
    this.room = room;
    this.overflow = overflow;
    stream = new HeldBody(this, request);
  }

  boolean isHeld() {
    return isHeld;
  }

  /** Returns whether the application has closed the response, or written its declared length. */
  boolean hasEnded() {
    return hasEnded;
  }

  /** Returns whether the application has left the body to the container's error page. */
  synchronized boolean isError() {
    return isError;
  }

  /** Returns whether this is a success without a body, whose status predates the last reset. */
  synchronized boolean isLeftBlank() {
    return getStatus() / 100 == 2 && !hasFreshStatus && !hasEnded && held.size() == 0;
  }

  synchronized boolean isCutShort() {
    return held.size() < declaredLength() && !isError && getStatus() != 204 && getStatus() != 304;
  }

  synchronized Reply reply(Headers earlier) {
    nameWritersCharset();
    return new Reply(getStatus(), headersSince(earlier), held.toByteString());
  }

  /** Sends what was held back, and lets the rest pass. */
  synchronized void release() throws IOException {
    if (!isHeld) {
      return;
    }
    var body = held.toByteString();
    boolean isWhole = hasEnded;
    discard();
    if (isError) {
      sendError(getStatus(), errorMessage);
    } else if (isWhole) {
      try (var out = passing()) {
        body.writeTo(out);
      }
    } else if (!body.isEmpty()) {
      body.writeTo(passing());
    }
  }

  /** Forgets what was held back, and lets the rest pass. */
  synchronized void discard() {
    empty();
    isHeld = false;
    hasEnded = false;
  }

  synchronized void addHeaders() {
    nameWritersCharset();
    var container = (HttpServletResponse) getResponse();
    toAdd.lines().forEach(line -> container.addHeader(line.getName(), line.getValue()));
    toAdd = Headers.NONE;
  }

  /** Returns false if the bytes are to pass instead. */
  synchronized boolean hold(byte[] bytes, int offset, int length) throws IOException {
    if (!isHeld || hasEnded) {
      return isHeld;
    }
    long left = declaredLength() < 0 ? Long.MAX_VALUE : declaredLength() - held.size();
    int taken = (int) Math.max(Math.min(length, left), 0);
    if (taken > Client.MAX_RESPONSE_BYTES - held.size() || !room.tryAcquire(taken)) {
      overflow.settle();
      return false;
    }
    held.write(bytes, offset, taken);
    hasEnded = length >= left;
    return true;
  }

  /** Ends a response that is held back. Returns false for a response that passes. */
  synchronized boolean end() {
    hasEnded = isHeld;
    return isHeld;
  }

  ServletOutputStream passing() throws IOException {
    addHeaders();
    return super.getOutputStream();
  }

  @Override
  public synchronized ServletOutputStream getOutputStream() {
    usesStream = true;
    return stream;
  }

  @Override
  public synchronized PrintWriter getWriter() throws IOException {
    if (writer == null) {
      if (usesStream) {
        throw new IllegalStateException("getOutputStream() has been called for this response");
      }
      writerCharset = getCharacterEncoding();
      writer = stream.writer(writerCharset);
      nameWritersCharset();
    }
    return writer;
  }

  @Override
  public void setStatus(int status) {
    hasFreshStatus = true;
    super.setStatus(status);
  }

  @Override
  public boolean isCommitted() {
    return hasEnded || super.isCommitted();
  }

  @Override
  public void flushBuffer() throws IOException {
    if (!isHeld) {
      addHeaders();
      super.flushBuffer();
    }
  }

  @Override
  public synchronized void resetBuffer() {
    if (hasEnded) {
      throw new IllegalStateException("the response has ended");
    }
    super.resetBuffer();
    hasFreshStatus = false;
    empty();
  }

  @Override
  public synchronized void reset() {
    super.reset();
    writer = null;
    usesStream = false;
  }

  @Override
  public void sendError(int status) throws IOException {
    sendError(status, null);
  }

  @Override
  public synchronized void sendError(int status, String message) throws IOException {
    if (isHeld) {
      startOver(status);
      isError = true;
      errorMessage = message;
      end();
    } else {
      addHeaders();
      super.sendError(status, message);
    }
  }

  @Override
  public synchronized void sendRedirect(String location) throws IOException {
    if (isHeld) {
      startOver(SC_FOUND);
      setHeader("Location", location);
      end();
    } else {
      addHeaders();
      super.sendRedirect(location);
    }
  }

  /** A container names the writer's charset in the Content-Type, whatever is set afterwards. */
  private void nameWritersCharset() {
    if (writer != null) {
      setCharacterEncoding(writerCharset);
    }
  }

  private void startOver(int status) {
    resetBuffer();
    setContentLength(-1);
    setStatus(status);
  }

  private void empty() {
    room.release(held.size());
    held.reset();
  }
}
