package semel.servlet;

import jakarta.servlet.FilterChain;
import jakarta.servlet.ServletException;
import jakarta.servlet.ServletRequest;
import jakarta.servlet.http.HttpServletResponse;
import java.io.IOException;

/** What the filter does when the container dispatches a request again, as ASYNC or as ERROR. */
interface Continuation {
  void resume(ServletRequest request, HttpServletResponse response, FilterChain chain)
      throws IOException, ServletException;
}
