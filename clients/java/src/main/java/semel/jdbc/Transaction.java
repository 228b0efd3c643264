package semel.jdbc;

import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.lang.reflect.Proxy;
import java.sql.Connection;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.regex.Pattern;
import javax.sql.DataSource;

/** One transaction on a connection of its own. Closing it rolls back what is not committed. */
final class Transaction implements AutoCloseable {
  private static final Pattern PARAMETER = Pattern.compile(":(\\w+)");

  private final Connection connection;
  private final boolean wasAutoCommit;
  private volatile boolean isOver;
  private volatile SQLException refused;

  /** Makes a value of one row. */
  interface Reader<T> {
    T read(ResultSet row) throws SQLException;
  }

  private Transaction(Connection connection) throws SQLException {
    this.connection = connection;
    wasAutoCommit = connection.getAutoCommit();
    connection.setAutoCommit(false);
  }

  static Transaction begin(DataSource database) throws SQLException {
    var connection = database.getConnection();
    try {
      return new Transaction(connection);
    } catch (SQLException failure) {
      connection.close();
      throw failure;
    }
  }

  /** Returns whether the failure is one to serialize, or a deadlock. */
  static boolean isLostRace(SQLException failure) {
    return "40001".equals(failure.getSQLState()) || "40P01".equals(failure.getSQLState());
  }

  /** Runs a statement whose parameters have names, and returns the first column of its rows. */
  List<String> run(String sql, Map<String, ?> values) throws SQLException {
    return run(sql, values, row -> row.getString(1));
  }

  <T> List<T> run(String sql, Map<String, ?> values, Reader<T> reader) throws SQLException {
    try (var statement = connection.prepareStatement(PARAMETER.matcher(sql).replaceAll("?"))) {
      var names = PARAMETER.matcher(sql);
      for (int number = 1; names.find(); number++) {
        statement.setObject(number, values.get(names.group(1)));
      }
      var rows = new ArrayList<T>();
      if (statement.execute()) {
        for (var found = statement.getResultSet(); found.next(); ) {
          rows.add(reader.read(found));
        }
      }
      return rows;
    }
  }

  /**
   * Returns the connection as the work may use it. The work cannot end the transaction through it,
   * and cannot use it afterwards, when the connection may be another request's.
   */
  Connection forWork() {
    return (Connection)
        Proxy.newProxyInstance(
            Transaction.class.getClassLoader(),
            new Class<?>[] {Connection.class},
            this::callForWork);
  }

  void commit() throws SQLException {
    // Work that caught the refusal has not done what it meant to, so none of it is kept.
    if (refused != null) {
      throw refused;
    }
    connection.commit();
  }

  @Override
  public synchronized void close() throws SQLException {
    if (!isOver) {
      isOver = true;
      try (connection) {
        connection.rollback();
        connection.setAutoCommit(wasAutoCommit);
      }
    }
  }

  @SuppressWarnings("ReferenceEquality") // A connection equals only itself.
  private Object callForWork(Object proxy, Method method, Object[] arguments) throws Throwable {
    String name = method.getName();
    if (name.equals("close")) {
      return null;
    }
    if (name.equals("equals")) {
      return proxy == arguments[0];
    }
    if (isOver && name.equals("isClosed")) {
      return true;
    }
    if (isOver && method.getDeclaringClass() != Object.class) {
      throw new SQLException("the transaction has ended: make every query before the response");
    }
    if (name.equals("commit")
        || (name.equals("rollback") && arguments == null)
        || (name.equals("setAutoCommit") && arguments[0].equals(true))) {
      refused =
          new SQLException(
              "the work must not call "
                  + name
                  + ": its transaction is committed with the receipt, so use a savepoint");
      throw refused;
    }
    try {
      return method.invoke(connection, arguments);
    } catch (InvocationTargetException thrown) {
      throw thrown.getCause();
    }
  }
}
