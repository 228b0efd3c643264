package semel.testing;

import com.google.gson.Gson;
import com.google.protobuf.ByteString;
import com.zaxxer.hikari.HikariDataSource;
import jakarta.servlet.Filter;
import jakarta.servlet.ServletException;
import jakarta.servlet.http.HttpServletRequest;
import jakarta.servlet.http.HttpServletResponse;
import java.io.IOException;
import java.net.InetAddress;
import java.sql.Connection;
import java.sql.SQLException;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.UUID;
import java.util.concurrent.ConcurrentHashMap;
import org.springframework.boot.web.embedded.tomcat.TomcatServletWebServerFactory;
import semel.Attempt;
import semel.Client;
import semel.jdbc.Receipts;
import semel.servlet.SemelFilter;
import semel.v1.Claim;
import semel.v1.Header;
import semel.v1.Key;
import semel.v1.Payload;
import semel.v1.ReserveRequest;
import semel.v1.Response;

/** The worker for JDBC, alone and under the filter. Its contract is in tests/receipts/README.md. */
public final class ReceiptsWorker {
  private final String postgres;
  private final Map<String, Client> clients = new ConcurrentHashMap<>();
  private final Map<String, Receipts> receiptsByRole = new ConcurrentHashMap<>();
  private final Map<List<Object>, Filter> filters = new ConcurrentHashMap<>();

  private interface Step {
    void run() throws SQLException;
  }

  private ReceiptsWorker(String postgres) {
    this.postgres = postgres;
  }

  /** The tests start this again and again, so it runs on Tomcat alone, which starts quickly. */
  public static void main(String[] arguments) {
    var worker = new ReceiptsWorker(arguments[1]);
    var factory =
        new TomcatServletWebServerFactory(Integer.parseInt(arguments[0].replaceFirst(".*:", "")));
    factory.setAddress(InetAddress.getLoopbackAddress());
    factory.setRegisterDefaultServlet(true);
    factory.addConnectorCustomizers(connector -> connector.setProperty("keepAliveTimeout", "-1"));
    Filter everything =
        (request, response, chain) ->
            worker.serve((HttpServletRequest) request, (HttpServletResponse) response);
    factory.getWebServer(SpringServer.registered(everything, 1)).start();
  }

  private void serve(HttpServletRequest request, HttpServletResponse response) throws IOException {
    try {
      if (request.getMethod().equals("POST")) {
        choose(request, response);
      }
    } catch (IOException | ServletException | SQLException | RuntimeException failure) {
      response.reset();
      response.setStatus(500);
      response.getWriter().print(failure);
    }
  }

  private void choose(HttpServletRequest request, HttpServletResponse response)
      throws IOException, ServletException, SQLException {
    var client =
        clients.computeIfAbsent(
            request.getHeader("X-Ledger"), urls -> Client.builder(urls).build());
    var receipts = receiptsByRole.computeIfAbsent(request.getHeader("X-Role"), this::connect);
    switch (request.getRequestURI()) {
      case "/migrate" -> receipts.migrate();
      case "/prune" -> response.getWriter().print(receipts.prune(Duration.ofDays(1), 2));
      case "/reconcile" -> {
        String endpoint = request.getHeader("X-Endpoint");
        var done =
            endpoint == null
                ? receipts.reconcile(client, "")
                : receipts.reconcile(client, "", endpoint);
        response.getWriter().print(new Gson().toJson(done));
      }
      default -> {
        if (request.getHeader("X-Adapter").equals("servlet")) {
          filters
              .computeIfAbsent(
                  List.of(client, receipts),
                  unused ->
                      SemelFilter.builder(client)
                          .scope("const:acme")
                          .cost("tokens", "header:X-Estimate")
                          .receipts(receipts)
                          .build())
              .doFilter(
                  request,
                  response,
                  (inner, held) -> handle((HttpServletRequest) inner, (HttpServletResponse) held));
        } else {
          var answer =
              receipts.once(
                  client,
                  describe(request),
                  (attempt, transaction) -> pay(request, attempt, transaction));
          response.setIntHeader("X-Outcome", answer.outcome().getNumber());
          send(answer.response(), response);
        }
      }
    }
  }

  private Receipts connect(String role) {
    var pool = new HikariDataSource();
    pool.setJdbcUrl("jdbc:postgresql://" + postgres + "/postgres?user=" + role);
    pool.setMinimumIdle(0);
    pool.setMaximumPoolSize(12);
    return new Receipts(pool);
  }

  private static ReserveRequest describe(HttpServletRequest request) throws IOException {
    boolean isExempt = "exempt".equals(request.getHeader("X-Then"));
    var key = Key.newBuilder().setScope("acme").setMethod("POST").setPath(request.getRequestURI());
    var body = ByteString.readFrom(request.getInputStream());
    var reserve =
        ReserveRequest.newBuilder()
            .setKey(key.setValue(isExempt ? "" : request.getHeader("Idempotency-Key")))
            .setPayload(
                Payload.newBuilder().setContentType(request.getContentType()).setBody(body));
    if (request.getHeader("X-Claim") != null) {
      reserve.addClaims(
          Claim.newBuilder().setQuota("payouts").setResource(request.getHeader("X-Claim")));
    }
    if (request.getHeader("X-Estimate") != null) {
      reserve.putCosts("tokens", request.getIntHeader("X-Estimate"));
    }
    return reserve.build();
  }

  private static void handle(HttpServletRequest request, HttpServletResponse response)
      throws IOException, ServletException {
    var attempt = SemelFilter.attempt(request).orElseThrow();
    try {
      send(pay(request, attempt, SemelFilter.transaction(request).orElseThrow()), response);
    } catch (SQLException failure) {
      throw new ServletException(failure);
    }
    if ("fail-late".equals(request.getHeader("X-Then"))) {
      response.getOutputStream().close();
      throw new IllegalStateException("the test says to fail");
    }
  }

  private static Response pay(HttpServletRequest request, Attempt attempt, Connection transaction)
      throws SQLException {
    String id = UUID.randomUUID().toString();
    String then = Objects.toString(request.getHeader("X-Then"), "");
    try (var insert = transaction.prepareStatement("INSERT INTO payouts VALUES (?, ?)");
        var more = transaction.createStatement()) {
      insert.setString(1, id);
      insert.setString(2, request.getHeader("Idempotency-Key"));
      insert.execute();
      more.execute(Objects.toString(request.getHeader("X-Sql"), ""));
      if (request.getHeader("X-Estimate") != null) {
        attempt.setCost("tokens", 7);
      }
      switch (then) {
        case "repeat" -> insert.execute();
        case "decline" -> attempt.giveBackClaims();
        case "fail" -> throw new IllegalStateException("the test says to fail");
        case "commit" -> transaction.commit();
        case "close" -> transaction.close();
        case "swallow" -> ignoringFailure(transaction::rollback);
        case "ignore" -> ignoringFailure(insert::execute);
        default -> {}
      }
    }
    return Response.newBuilder()
        .setStatus(then.equals("refuse") ? 429 : 201)
        .addHeaders(Header.newBuilder().setName("x-payout").setValue(id))
        .setBody(
            ByteString.copyFromUtf8(
                id + " ".repeat(then.equals("large") ? (2 << 20) - id.length() : 0)))
        .build();
  }

  private static void ignoringFailure(Step step) {
    try {
      step.run();
    } catch (SQLException ignored) {
      // Careless work goes on as if nothing had happened.
    }
  }

  private static void send(Response answer, HttpServletResponse response) throws IOException {
    response.setStatus(answer.getStatus());
    answer
        .getHeadersList()
        .forEach(header -> response.addHeader(header.getName(), header.getValue()));
    answer.getBody().writeTo(response.getOutputStream());
  }
}
