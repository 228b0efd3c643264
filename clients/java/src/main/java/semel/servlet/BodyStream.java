package semel.servlet;

import jakarta.servlet.ReadListener;
import jakarta.servlet.ServletInputStream;
import jakarta.servlet.ServletRequest;
import java.io.IOException;
import java.io.InputStream;
import java.io.PushbackInputStream;
import java.io.UncheckedIOException;

/** Gives the application a body that the filter has begun to read. It is always ready. */
final class BodyStream extends ServletInputStream {
  private final PushbackInputStream bytes;
  private final ServletRequest request;

  BodyStream(InputStream bytes, ServletRequest request) {
    this.bytes = new PushbackInputStream(bytes);
    this.request = request;
  }

  @Override
  public int read() throws IOException {
    return bytes.read();
  }

  @Override
  public int read(byte[] into, int offset, int length) throws IOException {
    return bytes.read(into, offset, length);
  }

  @Override
  public int available() throws IOException {
    return bytes.available();
  }

  @Override
  public boolean isFinished() {
    try {
      int next = bytes.read();
      if (next >= 0) {
        bytes.unread(next);
      }
      return next < 0;
    } catch (IOException failure) {
      throw new UncheckedIOException(failure);
    }
  }

  @Override
  public boolean isReady() {
    return true;
  }

  /** A listener that stops reading before the end is not called again, as with a container. */
  @Override
  public void setReadListener(ReadListener listener) {
    request
        .getAsyncContext()
        .start(
            () -> {
              try {
                if (!isFinished()) {
                  listener.onDataAvailable();
                }
                if (isFinished()) {
                  listener.onAllDataRead();
                }
              } catch (IOException | RuntimeException failure) {
                listener.onError(failure);
              }
            });
  }
}
