package semel.servlet;

import com.google.protobuf.ByteString;
import java.util.LinkedHashSet;
import java.util.Optional;
import java.util.Set;

/** Memory for uploads and replays, which all requests share and a stalled client cannot keep. */
final class Budget {
  final long size;

  /** The rooms of bodies that are still on their way, the longest idle first. */
  private final Set<Room> unfinished = new LinkedHashSet<>();

  private long free;

  Budget(long size) {
    this.size = size;
    free = size;
  }

  Room newRoom() {
    return new Room();
  }

  /**
   * One body's part of the budget. The room holds the bytes itself, so that an eviction frees them
   * even while the body's thread is blocked on its client.
   */
  final class Room implements AutoCloseable {
    private ByteString bytes = ByteString.EMPTY;
    private boolean isGone;

    /** Evicts the longest idle bodies if it must. Until it is finished, this one may be evicted. */
    boolean append(ByteString more) {
      synchronized (Budget.this) {
        unfinished.remove(this);
        while (!isGone && free < more.size() && !unfinished.isEmpty()) {
          unfinished.iterator().next().close();
        }
        if (isGone || free < more.size()) {
          return false;
        }
        free -= more.size();
        bytes = bytes.concat(more);
        unfinished.add(this);
        return true;
      }
    }

    /** Returns the bytes unless they were evicted, and notes that the body is not idle. */
    Optional<ByteString> use() {
      synchronized (Budget.this) {
        if (unfinished.remove(this)) {
          unfinished.add(this);
        }
        return isGone ? Optional.empty() : Optional.of(bytes);
      }
    }

    /** Ends the time in which the body may be evicted. */
    void finish() {
      synchronized (Budget.this) {
        unfinished.remove(this);
      }
    }

    @Override
    public void close() {
      synchronized (Budget.this) {
        unfinished.remove(this);
        free += bytes.size();
        bytes = ByteString.EMPTY;
        isGone = true;
      }
    }
  }
}
