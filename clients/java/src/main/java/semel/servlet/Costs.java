package semel.servlet;

import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.regex.Pattern;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;
import semel.Attempt;

/** Reads estimates, and the true costs that one response states in its Semel-Cost header. */
final class Costs {
  private static final Logger LOG = LoggerFactory.getLogger(Costs.class);
  private static final String NAME = "[A-Za-z0-9_.-]{1,64}";
  private static final String AMOUNT = "[0-9]{1,15}";
  private static final Pattern ITEM = Pattern.compile("(" + NAME + ")=(" + AMOUNT + ")");
  private static final int MAX_NAMES = 16;

  private final Attempt attempt;
  private final Set<String> names = new HashSet<>();

  Costs(Attempt attempt) {
    this.attempt = attempt;
  }

  static String name(String name) {
    if (!name.matches(NAME)) {
      throw new IllegalArgumentException(
          "a cost's name has 1 to 64 letters, digits, dots, hyphens or underscores, unlike '"
              + name
              + "'");
    }
    return name;
  }

  static long estimate(String name, String text) {
    if (!text.matches(AMOUNT)) {
      throw Refusal.badRequest(
          "The estimate of " + name + " must be a whole number of at most 15 digits.");
    }
    return Long.parseLong(text);
  }

  synchronized void state(String line) {
    for (String item : Headers.listed(List.of(line))) {
      var cost = ITEM.matcher(item);
      if (cost.matches() && (names.size() < MAX_NAMES || names.contains(cost.group(1)))) {
        names.add(cost.group(1));
        attempt.setCost(cost.group(1), Long.parseLong(cost.group(2)));
      } else {
        LOG.warn(
            "An item of Semel-Cost is skipped: it is not NAME=AMOUNT, or is past the 16th name");
      }
    }
  }
}
