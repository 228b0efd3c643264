package semel;

import java.time.Duration;
import java.util.concurrent.ThreadLocalRandom;

/** The pauses between the tries of one call, which double up to a second and have jitter. */
final class Backoff {
  private static final long FIRST_MILLIS = 25;
  private static final long MAX_MILLIS = 1000;

  private long millis = FIRST_MILLIS;

  Duration next() {
    long jittered = ThreadLocalRandom.current().nextLong(millis / 2, millis + 1);
    millis = Math.min(millis * 2, MAX_MILLIS);
    return Duration.ofMillis(jittered);
  }
}
