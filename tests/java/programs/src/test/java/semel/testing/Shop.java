package semel.testing;

import static java.nio.charset.StandardCharsets.UTF_8;

import jakarta.servlet.AsyncEvent;
import jakarta.servlet.AsyncListener;
import jakarta.servlet.ReadListener;
import jakarta.servlet.WriteListener;
import jakarta.servlet.http.HttpServletRequest;
import jakarta.servlet.http.HttpServletResponse;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.net.SocketException;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Callable;
import java.util.concurrent.atomic.AtomicInteger;
import org.springframework.http.HttpStatus;
import org.springframework.http.HttpStatusCode;
import org.springframework.http.ResponseEntity;
import org.springframework.web.bind.annotation.ExceptionHandler;
import org.springframework.web.bind.annotation.PostMapping;
import org.springframework.web.bind.annotation.RequestBody;
import org.springframework.web.bind.annotation.RequestMapping;
import org.springframework.web.bind.annotation.RequestParam;
import org.springframework.web.bind.annotation.RequestPart;
import org.springframework.web.bind.annotation.RestController;
import org.springframework.web.context.request.async.DeferredResult;
import org.springframework.web.multipart.MultipartFile;
import org.springframework.web.server.ResponseStatusException;
import org.springframework.web.servlet.mvc.method.annotation.StreamingResponseBody;
import semel.servlet.SemelFilter;

/** Handlers in the many styles that a servlet application has, for {@link FilterTest}. */
@RestController
final class Shop {
  final AtomicInteger runs = new AtomicInteger();

  @PostMapping("/json")
  Map<String, Object> json(@RequestBody Map<String, Object> order) {
    return Map.of("order", order, "run", runs.incrementAndGet());
  }

  @RequestMapping("/form")
  String form(@RequestParam("to") List<String> to) {
    runs.incrementAndGet();
    return to.toString();
  }

  @PostMapping("/upload")
  String upload(@RequestParam("to") String to, @RequestPart("file") MultipartFile file)
      throws IOException {
    runs.incrementAndGet();
    return to + " " + file.getOriginalFilename() + " " + new String(file.getBytes(), UTF_8);
  }

  @PostMapping("/writer")
  void writer(HttpServletResponse response) throws IOException {
    response.setContentType("text/plain;charset=UTF-8");
    response.getWriter().print("Zoë 💶 " + runs.incrementAndGet());
  }

  @PostMapping("/late-charset")
  void lateCharset(HttpServletResponse response) throws IOException {
    var writer = response.getWriter();
    response.setContentType("text/plain;charset=UTF-8");
    writer.print("Zoë " + runs.incrementAndGet());
  }

  @PostMapping("/reset-by-bank")
  String resetByBank() throws IOException {
    runs.incrementAndGet();
    throw new SocketException("Connection reset by peer");
  }

  @PostMapping("/reset-in-a-stream")
  ResponseEntity<StreamingResponseBody> resetInAStream() {
    return ResponseEntity.accepted()
        .body(
            out -> {
              out.write('[');
              resetByBank();
            });
  }

  @PostMapping("/forgiven")
  void forgiven() {
    runs.incrementAndGet();
    throw new ArithmeticException();
  }

  @ExceptionHandler(ArithmeticException.class)
  ResponseEntity<Void> forgive() {
    return ResponseEntity.ok().build();
  }

  @PostMapping("/given-up")
  void givenUp(HttpServletRequest request, HttpServletResponse unused) {
    runs.incrementAndGet();
    var context = request.startAsync();
    context.setTimeout(1);
    context.addListener(
        new AsyncListener() {
          @Override
          public void onTimeout(AsyncEvent event) {
            context.complete();
          }

          @Override
          public void onComplete(AsyncEvent event) {}

          @Override
          public void onError(AsyncEvent event) {}

          @Override
          public void onStartAsync(AsyncEvent event) {}
        });
  }

  @PostMapping("/redirect")
  void redirect(HttpServletResponse response) throws IOException {
    response.sendRedirect("/payouts/" + runs.incrementAndGet());
  }

  @PostMapping("/forward")
  void forward(HttpServletRequest request, HttpServletResponse response) throws Exception {
    request.getRequestDispatcher("/json").forward(request, response);
  }

  @PostMapping("/status")
  void status(@RequestParam("is") int status) {
    runs.incrementAndGet();
    throw new ResponseStatusException(HttpStatusCode.valueOf(status));
  }

  @PostMapping("/later")
  Callable<String> later(@RequestParam(name = "is", defaultValue = "200") int status) {
    return () -> {
      if (status != 200) {
        status(status);
      }
      return "run " + runs.incrementAndGet();
    };
  }

  @PostMapping("/never")
  DeferredResult<String> never() {
    runs.incrementAndGet();
    return new DeferredResult<>(1L);
  }

  @PostMapping("/forgotten")
  void forgotten(HttpServletRequest request, HttpServletResponse unused) {
    runs.incrementAndGet();
    request.startAsync().setTimeout(1);
  }

  @PostMapping("/short")
  void cutShort(HttpServletResponse response) throws IOException {
    runs.incrementAndGet();
    response.setContentLength(10);
    response.getOutputStream().print("paid");
  }

  @PostMapping("/midway")
  void midway(HttpServletResponse response) throws IOException {
    runs.incrementAndGet();
    response.getOutputStream().print("pa");
    response.flushBuffer();
    throw new UnsupportedOperationException();
  }

  @ExceptionHandler(UnsupportedOperationException.class)
  void explain(HttpServletResponse response) {
    response.setStatus(HttpStatus.BAD_GATEWAY.value());
  }

  @PostMapping("/closed")
  void closed(HttpServletRequest request) throws IOException {
    runs.incrementAndGet();
    throw SemelFilter.attempt(request)
        .orElseThrow()
        .noEffect(new IOException("the bank is closed"));
  }

  /** Echoes the body with the servlet API's own listeners, and without any dispatch. */
  @PostMapping("/listeners")
  void listeners(HttpServletRequest request, HttpServletResponse unused) throws IOException {
    var context = request.startAsync();
    var in = request.getInputStream();
    var out = context.getResponse().getOutputStream();
    var read = new ByteArrayOutputStream();
    class Echo implements ReadListener, WriteListener {
      @Override
      public void onDataAvailable() throws IOException {
        while (in.isReady() && !in.isFinished()) {
          read.write(in.read());
        }
      }

      @Override
      public void onAllDataRead() {
        out.setWriteListener(this);
      }

      @Override
      public void onWritePossible() throws IOException {
        out.print(read.toString(UTF_8) + " " + runs.incrementAndGet());
        context.complete();
      }

      @Override
      public void onError(Throwable failure) {
        throw new UncheckedIOException(new IOException(failure));
      }
    }
    in.setReadListener(new Echo());
  }
}
