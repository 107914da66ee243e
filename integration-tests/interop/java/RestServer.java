import jakarta.servlet.ServletException;
import jakarta.servlet.http.HttpServletRequest;
import jakarta.servlet.http.HttpServletRequestWrapper;
import jakarta.servlet.http.HttpServletResponse;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.util.HashMap;
import java.util.Map;
import java.util.Set;
import java.util.function.Consumer;
import org.apache.iceberg.jdbc.JdbcCatalog;
import org.apache.iceberg.rest.HTTPRequest;
import org.apache.iceberg.rest.RESTCatalogAdapter;
import org.apache.iceberg.rest.RESTCatalogServlet;
import org.apache.iceberg.rest.RESTResponse;
import org.apache.iceberg.rest.responses.ConfigResponse;
import org.apache.iceberg.rest.responses.ErrorResponse;
import org.apache.iceberg.rest.responses.LoadTableResponse;
import org.eclipse.jetty.ee10.servlet.ServletContextHandler;
import org.eclipse.jetty.ee10.servlet.ServletHolder;
import org.eclipse.jetty.server.Server;

/**
 * Iceberg's own REST test servlet on loopback, behind a path prefix and bearer tokens, vending its S3 settings.
 *
 * <p>Arguments: the port, a static token, and the backing JDBC catalog's properties as KEY=VALUE.
 */
public class RestServer {
  private static final String PREFIX = "lakes/main";

  public static void main(String[] arguments) throws Exception {
    Map<String, String> properties = new HashMap<>();
    for (int place = 2; place < arguments.length; place++) {
      String[] pair = arguments[place].split("=", 2);
      properties.put(pair[0], pair[1]);
    }
    JdbcCatalog catalog = new JdbcCatalog();
    catalog.initialize("rest", properties);
    Map<String, String> vended = new HashMap<>(properties);
    vended.keySet().removeIf(key -> !key.startsWith("s3.") && !key.equals("client.region"));

    RESTCatalogAdapter adapter = new RESTCatalogAdapter(catalog) {
      @Override
      protected <T extends RESTResponse> T execute(
          HTTPRequest request, Class<T> type, Consumer<ErrorResponse> errors, Consumer<Map<String, String>> headers) {
        T response = super.execute(request, type, errors, headers);
        if (response instanceof ConfigResponse config) {
          return type.cast(
              ConfigResponse.builder().withOverrides(config.overrides()).withOverride("prefix", PREFIX).build());
        }
        if (response instanceof LoadTableResponse table) {
          return type.cast(
              LoadTableResponse.builder().withTableMetadata(table.tableMetadata()).addAllConfig(vended).build());
        }
        return response;
      }
    };
    // The second is what the servlet's own OAuth2 endpoint issues to the client "lakeskip".
    Set<String> accepted = Set.of("Bearer " + arguments[1], "Bearer client-credentials-token:sub=lakeskip");
    RESTCatalogServlet servlet = new RESTCatalogServlet(adapter) {
      @Override
      protected void service(HttpServletRequest request, HttpServletResponse response)
          throws ServletException, IOException {
        String path = request.getRequestURI();
        boolean asksForToken = path.equals("/v1/oauth/tokens");
        if (!asksForToken && !accepted.contains(String.valueOf(request.getHeader("Authorization")))) {
          response.setStatus(401);
        } else if (!asksForToken && !path.equals("/v1/config") && !path.startsWith("/v1/" + PREFIX + "/")) {
          response.setStatus(400);
        } else {
          super.service(new HttpServletRequestWrapper(request) {
            @Override
            public String getRequestURI() {
              return path.replace("/v1/" + PREFIX, "/v1");
            }
          }, response);
        }
      }
    };
    ServletContextHandler context = new ServletContextHandler();
    context.addServlet(new ServletHolder(servlet), "/*");
    Server server = new Server(new InetSocketAddress("127.0.0.1", Integer.parseInt(arguments[0])));
    server.setHandler(context);
    server.start();
    server.join();
  }
}
