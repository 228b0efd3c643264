package semel.servlet;

import jakarta.servlet.ServletOutputStream;
import jakarta.servlet.ServletRequest;
import jakarta.servlet.WriteListener;
import java.io.FilterOutputStream;
import java.io.IOException;
import java.io.OutputStreamWriter;
import java.io.PrintWriter;
import java.io.Writer;

/** The stream and the writer that an application gets from a {@link HeldResponse}. */
final class HeldBody extends ServletOutputStream {
  private final HeldResponse response;
  private final ServletRequest request;
  private volatile boolean isNonBlocking;

  HeldBody(HeldResponse response, ServletRequest request) {
    this.response = response;
    this.request = request;
  }

  /** Returns a writer without a buffer, since only the container would know to empty one. */
  PrintWriter writer(String charset) throws IOException {
    var unflushed =
        new FilterOutputStream(this) {
          @Override
          public void write(byte[] bytes, int offset, int length) throws IOException {
            out.write(bytes, offset, length);
          }

          @Override
          public void flush() {}
        };
    var encoder = new OutputStreamWriter(unflushed, charset);
    return new PrintWriter(
        new Writer() {
          @Override
          public void write(char[] text, int offset, int length) throws IOException {
            encoder.write(text, offset, length);
            encoder.flush();
          }

          @Override
          public void flush() throws IOException {
            HeldBody.this.flush();
          }

          @Override
          public void close() throws IOException {
            HeldBody.this.close();
          }
        });
  }

  @Override
  public void write(int octet) throws IOException {
    write(new byte[] {(byte) octet}, 0, 1);
  }

  @Override
  public void write(byte[] bytes, int offset, int length) throws IOException {
    if (!response.hold(bytes, offset, length)) {
      response.passing().write(bytes, offset, length);
    }
  }

  @Override
  public void flush() throws IOException {
    response.flushBuffer();
  }

  @Override
  public void close() throws IOException {
    if (!response.end()) {
      response.passing().close();
    }
  }

  @Override
  public boolean isReady() {
    try {
      return !isNonBlocking || response.passing().isReady();
    } catch (IOException broken) {
      return false;
    }
  }

  /** A response that is held back is always ready. If it outgrows its room, its writes block. */
  @Override
  public void setWriteListener(WriteListener listener) {
    try {
      if (response.isHeld()) {
        request.getAsyncContext().start(() -> tell(listener));
      } else {
        isNonBlocking = true;
        response.passing().setWriteListener(listener);
      }
    } catch (IOException failure) {
      listener.onError(failure);
    }
  }

  private static void tell(WriteListener listener) {
    try {
      listener.onWritePossible();
    } catch (IOException | RuntimeException failure) {
      listener.onError(failure);
    }
  }
}
