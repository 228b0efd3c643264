package semel.testing;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import jakarta.servlet.DispatcherType;
import jakarta.servlet.Filter;
import jakarta.servlet.http.HttpServletRequest;
import jakarta.servlet.http.HttpServletResponse;
import java.io.IOException;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Optional;
import java.util.UUID;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;
import org.springframework.context.ConfigurableApplicationContext;
import semel.servlet.SemelFilter;
import semel.v1.Key;
import semel.v1.Record;
import semel.v1.State;

/** What is particular to servlets. The rules that all edges share are in tests/http. */
final class FilterTest {
  private static final String JSON = "application/json";
  private static final String FORM = "application/x-www-form-urlencoded";
  private static final HttpClient HTTP =
      HttpClient.newBuilder().version(HttpClient.Version.HTTP_1_1).build();
  private static final Shop SHOP = new Shop();

  private static Ledger ledger;
  private static ConfigurableApplicationContext server;

  private final String scope = UUID.randomUUID().toString();

  /** Says what the filters around Semel's do with this test's requests. */
  private String setup = "";

  @BeforeAll
  static void start(@TempDir Path data) throws IOException {
    ledger = new Ledger(data, "tests/http/policy.toml");
    var semel =
        SemelFilter.builder(ledger.client).scope(request -> request.getHeader("X-Account")).build();
    Filter around =
        (request, response, chain) -> {
          String setup = Objects.toString(((HttpServletRequest) request).getHeader("X-Setup"), "");
          boolean isFirst = request.getDispatcherType() == DispatcherType.REQUEST;
          if (isFirst) {
            ((HttpServletResponse) response)
                .setHeader("X-Request-Id", UUID.randomUUID().toString());
          }
          switch (setup) {
            case "asks for a parameter" -> request.getParameter("_csrf");
            case "reads the body" -> request.getInputStream().readAllBytes();
            default -> {}
          }
          if (isFirst || !setup.equals("only REQUEST")) {
            semel.doFilter(request, response, chain);
          } else {
            chain.doFilter(request, response);
          }
        };
    server =
        SpringServer.start(
            0,
            Map.of("spring.servlet.multipart.max-file-size", "1KB"),
            SHOP,
            SpringServer.registered(around, 1));
  }

  @AfterAll
  static void stop() {
    server.close();
    ledger.close();
  }

  @BeforeEach
  void forgetRuns() {
    SHOP.runs.set(0);
  }

  @ParameterizedTest
  @CsvSource({
    "/json, 200, '\"run\":1'",
    "/forward, 200, '\"run\":1'",
    "/writer, 200, Zoë 💶 1",
    "/late-charset, 200, Zoë 1",
    "/forgiven, 200, ''",
    "/redirect, 302, ''",
    "/later, 200, run 1",
    "/listeners, 200, '{\"to\":\"Ada\"} 1'",
    "/status?is=404, 404, timestamp",
    "/later?is=422, 422, timestamp"
  })
  void everyKindOfResponseIsReplayedWhole(String target, int status, String text) throws Exception {
    var first = post(target);
    assertEquals(status, first.statusCode());
    assertTrue(first.body().contains(text), first.body());
    assertReplay(first, post(target));
  }

  @ParameterizedTest
  @CsvSource({
    "/status?is=503, 503, status 503",
    "/later?is=500, 500, status 500",
    "/never, 503, timeout",
    "/forgotten, 500, timeout",
    "/given-up, 500, timeout",
    "/reset-by-bank, 500, SocketException",
    "/reset-in-a-stream, 500, SocketException",
    "/midway, 502, status 502",
    "/short, 500, response cut short"
  })
  void aFailureAbandonsTheAttempt(String target, int status, String reason) throws Exception {
    assertEquals(status, post(target).statusCode());
    assertEquals(reason, record().orElseThrow().getReleaseReason());
    assertTrue(post(target).body().contains("idempotency_unresolved"));
  }

  @ParameterizedTest
  @CsvSource({"/status?is=403, 403", "/closed, 500"})
  void anErrorWithoutAnEffectFreesTheKey(String target, int status) throws Exception {
    var answer = post(target);
    assertEquals(status, answer.statusCode());
    assertTrue(answer.body().contains("timestamp"), answer.body());
    assertEquals(Optional.empty(), record());
  }

  @ParameterizedTest
  @CsvSource({"/status?is=404, 404", "/later, 200"})
  void aFilterThatSeesNoLaterDispatchStillCommits(String target, int status) throws Exception {
    setup = "only REQUEST";
    var first = post(target);
    assertEquals(status, first.statusCode());
    assertFalse(first.body().isEmpty());
    Ledger.eventually(() -> record().orElseThrow().getState() == State.STATE_COMMITTED);
    assertEquals(status, post(target).statusCode());
    assertEquals(1, SHOP.runs.get());
  }

  @ParameterizedTest
  @CsvSource({"POST, ''", "POST, asks for a parameter", "PUT, ''"})
  void aFormIsComparedAndStillHasItsParameters(String method, String earlier) throws Exception {
    setup = earlier;
    var first = send(method, "/form?to=Ada", FORM, "to=Zo%C3%AB+B&note=1");
    assertEquals("[Ada, Zoë B]", first.body());
    setup = "";
    assertReplay(first, send(method, "/form?to=Ada", FORM, "note=1&to=Zo%C3%AB%20B"));
    setup = earlier;
    assertEquals(409, send(method, "/form?to=Ada", FORM, "to=Eve&note=1").statusCode());
  }

  @ParameterizedTest
  @ValueSource(strings = {"", "asks for a parameter"})
  void aMultipartBodyIsComparedAndStillHasItsParts(String earlier) throws Exception {
    setup = earlier;
    var first = upload("one", "10.50");
    assertEquals("Ada zoë.csv 10.50", first.body());
    assertReplay(first, upload("two", "10.50"));
    assertEquals(409, upload("one", "99.00").statusCode());
  }

  @Test
  void theContainersLimitOnPartsStillHolds() throws Exception {
    assertEquals(413, upload("one", "x".repeat(2000)).statusCode());
    assertEquals(0, SHOP.runs.get());
  }

  @ParameterizedTest
  @ValueSource(strings = {JSON, FORM})
  void aBodyThatAnEarlierFilterHasReadIsNotTakenForEmpty(String type) throws Exception {
    setup = "reads the body";
    assertEquals(500, send("POST", "/writer", type, "to=Ada").statusCode());
    assertEquals(Optional.empty(), record());
  }

  @Test
  void aMistakenOptionIsRefusedAtOnce() {
    var builder = SemelFilter.builder(ledger.client);
    assertThrows(IllegalStateException.class, builder::build);
    List<Runnable> mistakes =
        List.of(
            () -> builder.scope("X-Api-Key"),
            () -> builder.key("const:a"),
            () -> builder.attribute("amount", "json:amount"),
            () -> builder.cost("to kens", "json:/n"),
            () -> builder.freeStatuses("2xx"),
            () -> builder.trustedProxies("10.0.0.0/33"),
            () -> builder.corsOrigins("https://shop.example/"),
            () -> builder.scope("address").maxBufferedBytes(1).build());
    mistakes.forEach(mistake -> assertThrows(IllegalArgumentException.class, mistake::run));
  }

  private static void assertReplay(HttpResponse<String> first, HttpResponse<String> retry) {
    assertEquals(
        Optional.of("true"), retry.headers().firstValue("Idempotent-Replayed"), retry.body());
    assertEquals(first.statusCode(), retry.statusCode());
    assertEquals(first.body(), retry.body());
    for (String name : List.of("Content-Type", "Location")) {
      assertEquals(first.headers().allValues(name), retry.headers().allValues(name));
    }
    var ids = retry.headers().allValues("X-Request-Id");
    assertTrue(ids.size() == 1 && !ids.equals(first.headers().allValues("X-Request-Id")));
    assertEquals(1, SHOP.runs.get());
  }

  private HttpResponse<String> upload(String boundary, String content) throws Exception {
    String body =
        """
        --%1$s
        Content-Disposition: form-data; name="to"

        Ada
        --%1$s
        Content-Disposition: form-data; name="file"; filename="zoë.csv"

        %2$s
        --%1$s--
        """
            .formatted(boundary, content);
    return send(
        "POST", "/upload", "multipart/form-data; boundary=" + boundary, body.replace("\n", "\r\n"));
  }

  private HttpResponse<String> post(String target) throws Exception {
    return send("POST", target, JSON, "{\"to\":\"Ada\"}");
  }

  private HttpResponse<String> send(String method, String target, String type, String body)
      throws Exception {
    String port = server.getEnvironment().getProperty("local.server.port");
    var request =
        HttpRequest.newBuilder(URI.create("http://127.0.0.1:" + port + target))
            .headers(
                "X-Account",
                scope,
                "Idempotency-Key",
                "key",
                "Content-Type",
                type,
                "X-Setup",
                setup)
            .method(method, HttpRequest.BodyPublishers.ofString(body))
            .timeout(Ledger.PATIENCE);
    return HTTP.send(request.build(), HttpResponse.BodyHandlers.ofString());
  }

  private Optional<Record> record() {
    return ledger.record(Key.newBuilder().setScope(scope).setValue("key").build());
  }
}
