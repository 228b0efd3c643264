package semel.testing;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.regex.Pattern;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** Tries both ways into a project outside the checkout: the installed client, and bare stubs. */
final class InstallTest {
  private static final String POM =
      """
      <project>
        <modelVersion>4.0.0</modelVersion>
        <groupId>example</groupId>
        <artifactId>payout</artifactId>
        <version>1</version>
        <dependencies>%s</dependencies>
      </project>
      """;
  private static final String LIST_JARS =
      "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:build-classpath";

  @Test
  void theReadmesExamplePaysOnce(@TempDir Path project, @TempDir Path data) throws Exception {
    try (var ledger = new Ledger(data, "examples/policies/quickstart.toml")) {
      String example = firstBlock("java").replace("http://127.0.0.1:50051", ledger.url);
      Files.writeString(project.resolve("Payout.java"), example);
      Files.writeString(project.resolve("pom.xml"), POM.formatted(firstBlock("xml")));
      run(project, "mvn", "--batch-mode", "--quiet", LIST_JARS, "-Dmdep.outputFile=classpath");

      String jars = Files.readString(project.resolve("classpath"));
      String[] java = {"java", "-XX:TieredStopAtLevel=1", "-cp", jars, "Payout.java"};
      String first = run(project, java);
      assertTrue(first.matches("paying, with the key \\S+\nOUTCOME_ACQUIRED 201\n"), first);
      assertEquals("OUTCOME_REPLAYED 201\n", run(project, java));
    }
  }

  @Test
  void theTemplateGeneratesTheClientsOwnStubs(@TempDir Path project, @TempDir Path tools)
      throws Exception {
    // Maven has fetched both generators, and the template finds them under their usual names.
    var built = Path.of("clients/java/target").toAbsolutePath();
    try (var generators = Files.newDirectoryStream(built.resolve("protoc-plugins"))) {
      for (Path generator : generators) {
        boolean isPlugin = generator.getFileName().toString().contains("grpc");
        Files.createSymbolicLink(
            tools.resolve(isPlugin ? "grpc_java_plugin" : "protoc"), generator);
      }
    }
    String path = "PATH=" + tools + ":" + System.getenv("PATH");
    run(
        Path.of("."),
        "env",
        path,
        "buf",
        "generate",
        "--template=buf.gen.java.yaml",
        "-o",
        project.toString());

    for (String stub : List.of("java/semel/v1/Key.java", "grpc-java/semel/v1/LedgerGrpc.java")) {
      var generated = project.resolve("src/main/" + stub.replace("grpc-", ""));
      var own = built.resolve("generated-sources/protobuf/" + stub);
      // Only buf names each field's JSON name in its comments.
      String code = Files.readString(generated).replaceAll(" \\[json_name = .*?]", "");
      assertEquals(Files.readString(own), code, stub);
    }
  }

  private static String firstBlock(String language) throws IOException {
    String readme = Files.readString(Path.of("clients/java/README.md"));
    var block = Pattern.compile("(?s)```" + language + "\n(.*?)```").matcher(readme);
    assertTrue(block.find());
    return block.group(1);
  }

  private static String run(Path folder, String... command) throws Exception {
    var builder = new ProcessBuilder(command).directory(folder.toFile());
    var process = builder.redirectError(ProcessBuilder.Redirect.INHERIT).start();
    String output = new String(process.getInputStream().readAllBytes(), UTF_8);
    assertEquals(0, process.waitFor(), output);
    return output;
  }
}
