package semel.servlet;

import com.github.luben.zstd.ZstdInputStreamNoFinalizer;
import com.google.common.io.ByteStreams;
import com.google.protobuf.ByteString;
import java.io.IOException;
import java.io.InputStream;
import java.util.HashMap;
import java.util.Set;
import java.util.function.Predicate;
import java.util.stream.Stream;
import java.util.zip.DeflaterOutputStream;
import java.util.zip.GZIPInputStream;
import java.util.zip.GZIPOutputStream;
import java.util.zip.InflaterInputStream;
import org.brotli.dec.BrotliInputStream;
import semel.v1.Header;

/** Gives a replay in a content coding that the retry accepts. */
final class Codings {
  private static final String IDENTITY = "identity";
  private static final long MAX_DECODED_BYTES = 16 << 20;

  /** These headers describe the bytes as they were kept. */
  private static final Set<String> OF_THE_BYTES =
      Set.of("content-encoding", "content-digest", "repr-digest", "digest", "content-md5");

  private Codings() {}

  /** A body that cannot be decoded within the limit goes as it is, with its true coding. */
  static Reply negotiate(Headers request, Reply kept, long limit) {
    String coding = canonical(String.join(", ", kept.headers().items("content-encoding")));
    var varying = kept.headers().varyingBy("Accept-Encoding");
    var asKept = coding.equals(IDENTITY) ? kept : new Reply(kept.status(), varying, kept.body());
    var accepts = acceptance(request);
    String wanted =
        Stream.of(IDENTITY, "gzip", "deflate").filter(accepts).findFirst().orElse(IDENTITY);
    if (accepts.test(coding)
        || wanted.equals(coding)
        || kept.body().isEmpty()
        || varying.names().contains("content-range")) {
      return asKept;
    }
    var lines = varying.without(OF_THE_BYTES).lines().stream().map(Codings::weakened);
    var headers = new Headers(lines.toList());
    try {
      var body = encode(wanted, decode(coding, kept.body(), Math.min(limit, MAX_DECODED_BYTES)));
      return new Reply(
          kept.status(),
          wanted.equals(IDENTITY) ? headers : headers.with("content-encoding", wanted),
          body);
    } catch (IOException | LinkageError undecodable) {
      // The coding is unknown, its optional library is missing, or the body is damaged or too
      // large.
      return asKept;
    }
  }

  /** HTTP lets a request without the header take any coding, but such clients decode none. */
  private static Predicate<String> acceptance(Headers request) {
    var stated = new HashMap<String, Boolean>();
    for (String item : request.items("accept-encoding")) {
      String[] parts = item.split(";", 2);
      stated.put(
          canonical(parts[0].trim()), parts.length == 1 || !parts[1].matches("\\s*q=0(\\.0*)?"));
    }
    return coding -> stated.getOrDefault(coding, stated.getOrDefault("*", coding.equals(IDENTITY)));
  }

  private static String canonical(String coding) {
    return coding.isEmpty() ? IDENTITY : coding.equals("x-gzip") ? "gzip" : coding;
  }

  private static Header weakened(Header line) {
    boolean isStrongTag = line.getName().equals("etag") && !line.getValue().startsWith("W/");
    return isStrongTag ? Headers.line("etag", "W/" + line.getValue()) : line;
  }

  private static ByteString decode(String coding, ByteString body, long limit) throws IOException {
    try (InputStream decoder =
        switch (coding) {
          case IDENTITY -> body.newInput();
          case "gzip" -> new GZIPInputStream(body.newInput());
          case "deflate" -> new InflaterInputStream(body.newInput());
          case "br" -> Brotli.decoder(body.newInput());
          case "zstd" -> Zstd.decoder(body.newInput());
          default -> throw new IOException("the coding is unknown");
        }) {
      var plain = ByteString.readFrom(ByteStreams.limit(decoder, limit + 1));
      if (plain.size() > limit) {
        throw new IOException("the body is too large");
      }
      return plain;
    }
  }

  private static ByteString encode(String coding, ByteString plain) throws IOException {
    if (coding.equals(IDENTITY)) {
      return plain;
    }
    var encoded = ByteString.newOutput();
    try (var encoder =
        coding.equals("gzip") ? new GZIPOutputStream(encoded) : new DeflaterOutputStream(encoded)) {
      plain.writeTo(encoder);
    }
    return encoded.toByteString();
  }

  /** Each optional library has a class of its own, which is loaded only when it is needed. */
  private static final class Brotli {
    static InputStream decoder(InputStream encoded) throws IOException {
      return new BrotliInputStream(encoded);
    }
  }

  private static final class Zstd {
    static InputStream decoder(InputStream encoded) throws IOException {
      return new ZstdInputStreamNoFinalizer(encoded);
    }
  }
}
