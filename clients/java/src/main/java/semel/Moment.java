package semel;

import java.time.Duration;

/** A moment by this process's monotonic clock. */
record Moment(Duration sinceOrigin) {
  private static final long ORIGIN = System.nanoTime();

  static Moment now() {
    return new Moment(Duration.ofNanos(System.nanoTime() - ORIGIN));
  }

  Moment plus(Duration length) {
    return new Moment(sinceOrigin.plus(length));
  }

  Moment plus(com.google.protobuf.Duration length) {
    return plus(Duration.ofSeconds(length.getSeconds(), length.getNanos()));
  }

  /** Returns the time until this moment, which is negative once the moment has passed. */
  Duration left() {
    return sinceOrigin.minus(now().sinceOrigin);
  }

  boolean hasPassed() {
    return !isAfter(now());
  }

  boolean isAfter(Moment other) {
    return sinceOrigin.compareTo(other.sinceOrigin) > 0;
  }
}
