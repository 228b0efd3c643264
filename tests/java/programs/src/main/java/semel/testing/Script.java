package semel.testing;

import static java.nio.file.StandardOpenOption.APPEND;
import static java.nio.file.StandardOpenOption.CREATE;

import com.google.common.util.concurrent.Uninterruptibles;
import com.google.gson.JsonObject;
import com.google.gson.JsonParser;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.function.BooleanSupplier;
import semel.Attempt;

/** The files through which a runner of scenarios tells a handler what to do. */
record Script(Path folder, String name, JsonObject does) {
  static Script read(Path folder, String name) throws IOException {
    var does = JsonParser.parseString(Files.readString(folder.resolve(name + ".json")));
    return new Script(folder, name, does.getAsJsonObject());
  }

  /** Returns a field as text, which is empty for null. */
  String text(String field) {
    return does.get(field).isJsonNull() ? "" : does.get(field).getAsString();
  }

  boolean says(String field) {
    return does.get(field).getAsBoolean();
  }

  byte[] body() throws IOException {
    return Files.readAllBytes(folder.resolve(name + ".body"));
  }

  void recordRun(String line) throws IOException {
    Files.writeString(folder.resolve(name + ".runs"), line + "\n", CREATE, APPEND);
  }

  void awaitGo(BooleanSupplier isCancelled) {
    while (!Files.exists(folder.resolve(name + ".go")) && !isCancelled.getAsBoolean()) {
      Uninterruptibles.sleepUninterruptibly(Duration.ofMillis(20));
    }
  }

  void stateCosts(Attempt attempt) {
    does.getAsJsonObject("costs")
        .asMap()
        .forEach((cost, amount) -> attempt.setCost(cost, amount.getAsLong()));
  }
}
