package semel.testing;

import com.google.common.hash.Hashing;
import com.google.gson.JsonElement;
import com.google.gson.JsonObject;
import com.google.gson.JsonParser;
import jakarta.servlet.Filter;
import jakarta.servlet.FilterChain;
import jakarta.servlet.ServletException;
import jakarta.servlet.ServletRequest;
import jakarta.servlet.ServletResponse;
import jakarta.servlet.http.HttpServletRequest;
import jakarta.servlet.http.HttpServletResponse;
import java.io.IOException;
import java.io.OutputStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.HashMap;
import java.util.Map;
import java.util.Optional;
import org.apache.catalina.connector.Request;
import org.apache.catalina.connector.Response;
import org.apache.catalina.valves.ValveBase;
import org.springframework.boot.web.embedded.tomcat.TomcatServletWebServerFactory;
import org.springframework.boot.web.server.WebServerFactoryCustomizer;
import org.springframework.http.ResponseEntity;
import org.springframework.stereotype.Controller;
import org.springframework.web.bind.annotation.RequestMapping;
import org.springframework.web.cors.CorsUtils;
import org.springframework.web.servlet.mvc.method.annotation.StreamingResponseBody;
import semel.Attempt;
import semel.Client;
import semel.servlet.SemelFilter;

/** The HTTP scenarios' application in Spring Boot. Its contract is in tests/http/README.md. */
@Controller
public final class ScenarioApplication {
  private final Path folder;

  private ScenarioApplication(Path folder) {
    this.folder = folder;
  }

  public static void main(String[] arguments) throws IOException {
    var folder = Path.of(arguments[0]);
    var config =
        JsonParser.parseString(Files.readString(folder.resolve("app.json"))).getAsJsonObject();
    var clients = new HashMap<String, Client>();
    var filters = new HashMap<String, Filter>();
    config
        .getAsJsonObject("hosts")
        .asMap()
        .forEach((host, options) -> filters.put(host, filter(options.getAsJsonObject(), clients)));
    var application = new ScenarioApplication(folder);
    // Any other host is only asked whether it is ready.
    Filter byHost =
        (request, response, chain) ->
            filters
                .getOrDefault(request.getServerName(), (ready, ok, unused) -> {})
                .doFilter(request, response, chain);
    SpringServer.start(
        config.get("port").getAsInt(),
        Map.of(
            // Only Tomcat can end a read from a client that has fallen silent.
            "server.tomcat.connection-timeout", "4s",
            "server.tomcat.relaxed-path-chars", "\\",
            "server.max-http-request-header-size", "64KB",
            "spring.mvc.async.request-timeout", "-1"),
        application,
        SpringServer.registered(byHost, 1),
        SpringServer.registered(application::answerPreflight, 2),
        new LenientTomcat(byHost));
  }

  /** A whole body is written on the request's thread, and one in parts asynchronously. */
  @RequestMapping("/**")
  ResponseEntity<StreamingResponseBody> follow(
      HttpServletRequest request, HttpServletResponse response) throws IOException {
    var script = Script.read(folder, request.getHeader("X-Script"));
    var attempt = SemelFilter.attempt(request);
    var run = new JsonObject();
    run.addProperty(
        "sha256", Hashing.sha256().hashBytes(request.getInputStream().readAllBytes()).toString());
    run.addProperty("attempt", attempt.map(it -> it.reservation().getAttempt()).orElse(0));
    script.recordRun(run.toString());
    script.awaitGo(() -> !script.says("waits"));
    failIf(script, "before");

    response.setStatus(script.does().get("status").getAsInt());
    for (JsonElement header : script.does().getAsJsonArray("headers")) {
      var pair = header.getAsJsonArray();
      response.addHeader(pair.get(0).getAsString(), pair.get(1).getAsString());
    }
    byte[] body = script.body();
    if (script.does().get("chunks").getAsInt() > 1 || script.text("fails").equals("midway")) {
      return ResponseEntity.status(response.getStatus())
          .body(out -> stream(script, body, out, attempt));
    }
    response.setContentLength(body.length);
    response.getOutputStream().write(body);
    failIf(script, "after");
    return null;
  }

  /** Spring MVC would answer a preflight by itself, without asking the handler. */
  private void answerPreflight(ServletRequest request, ServletResponse response, FilterChain chain)
      throws IOException, ServletException {
    if (CorsUtils.isPreFlightRequest((HttpServletRequest) request)) {
      follow((HttpServletRequest) request, (HttpServletResponse) response);
    } else {
      chain.doFilter(request, response);
    }
  }

  private static void stream(
      Script script, byte[] body, OutputStream out, Optional<Attempt> attempt) throws IOException {
    int chunks = script.does().get("chunks").getAsInt();
    int size = (body.length + chunks - 1) / chunks;
    try {
      for (int start = 0; start < body.length; start += size) {
        out.write(body, start, Math.min(size, body.length - start));
        out.flush();
        failIf(script, "midway");
        script.awaitGo(() -> !script.says("pauses"));
      }
    } finally {
      attempt.ifPresent(script::stateCosts);
    }
  }

  private static void failIf(Script script, String moment) {
    if (script.text("fails").equals(moment)) {
      throw new IllegalStateException("the script says to fail");
    }
  }

  private static Filter filter(JsonObject options, Map<String, Client> clients) {
    var client =
        clients.computeIfAbsent(
            options.remove("ledger").getAsString(),
            url -> Client.builder(url).resendFor(Duration.ofSeconds(1)).build());
    var builder = SemelFilter.builder(client);
    options.asMap().forEach((name, value) -> set(builder, name, value));
    return builder.build();
  }

  private static void set(SemelFilter.Builder builder, String name, JsonElement value) {
    switch (name) {
      case "namespace" -> builder.namespace(value.getAsString());
      case "scope" -> builder.scope(value.getAsString());
      case "key" -> builder.key(value.getAsString());
      case "key-header" -> builder.keyHeader(value.getAsString());
      case "attribute" ->
          value
              .getAsJsonObject()
              .asMap()
              .forEach((it, sources) -> builder.attribute(it, sources.getAsString()));
      case "cost" ->
          value
              .getAsJsonObject()
              .asMap()
              .forEach((it, sources) -> builder.cost(it, sources.getAsString()));
      case "trusted-proxies" -> builder.trustedProxies(value.getAsString());
      case "allow-ambiguous-paths" -> builder.allowAmbiguousPaths(value.getAsBoolean());
      case "free-statuses" -> builder.freeStatuses(value.getAsString());
      case "abandon-statuses" -> builder.abandonStatuses(value.getAsString());
      case "pass-when-down" -> builder.passWhenDown(value.getAsString());
      case "cors-origins" -> builder.corsOrigins(value.getAsString());
      case "error-format" -> builder.errorFormat(value.getAsString());
      case "problem-type" -> builder.problemType(value.getAsString());
      case "retry-header" -> builder.retryHeader(value.getAsString());
      case "max-body-bytes" -> builder.maxBodyBytes(value.getAsInt());
      case "max-buffered-bytes" -> builder.maxBufferedBytes(value.getAsLong());
      case "client-timeout" -> builder.clientTimeout(Duration.parse("PT" + value.getAsString()));
      default -> throw new IllegalArgumentException("unknown option " + name);
    }
  }

  /**
   * Tomcat refuses some paths before any filter sees them. Other containers pass such paths on, so
   * this lets them reach the filter, whose own answer is what the scenarios check.
   */
  private record LenientTomcat(Filter filter)
      implements WebServerFactoryCustomizer<TomcatServletWebServerFactory> {
    @Override
    public void customize(TomcatServletWebServerFactory factory) {
      factory.addConnectorCustomizers(
          connector -> {
            connector.setEncodedSolidusHandling("passthrough");
            connector.setAllowBackslash(true);
          });
      // No setting lets a NUL through, so a request that Tomcat has not routed is handed over here.
      factory.addEngineValves(
          new ValveBase(true) {
            @Override
            public void invoke(Request request, Response response)
                throws IOException, ServletException {
              if (request.getContext() != null) {
                getNext().invoke(request, response);
                return;
              }
              response.setSuspended(false);
              response.reset();
              filter.doFilter(request, response, (passed, unused) -> response.sendError(500));
            }
          });
    }
  }
}
