package semel.servlet;

import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.stream.IntStream;

/** What a response's head says about its attempt. */
record Endings(Set<Integer> free, Set<Integer> abandon) {
  enum Ending {
    COMMIT,
    /** The application surely did nothing. */
    FREE,
    /** The work may have happened. */
    ABANDON
  }

  /** Reads a list such as "307,4xx". */
  static Set<Integer> statuses(String... lists) {
    var statuses = new HashSet<Integer>();
    for (String item : Headers.listed(List.of(lists))) {
      if (item.matches("2(xx|[0-9]{2})")) {
        throw new IllegalArgumentException(
            item + " must be committed, or a retry would run the work again");
      }
      if (!item.matches("[3-5](xx|[0-9]{2})")) {
        throw new IllegalArgumentException(
            "'" + item + "' is neither a status from 300 to 599 nor 3xx, 4xx or 5xx");
      }
      int first = Integer.parseInt(item.replace("xx", "00"));
      IntStream.rangeClosed(first, Integer.parseInt(item.replace("xx", "99")))
          .forEach(statuses::add);
    }
    return statuses;
  }

  Ending of(int status, boolean saysNoEffect) {
    if (saysNoEffect || free.contains(status)) {
      return Ending.FREE;
    }
    return abandon.contains(status) ? Ending.ABANDON : Ending.COMMIT;
  }
}
