/** Protects a gRPC server's unary methods. Start with {@link semel.grpc.SemelInterceptor}. */
package semel.grpc;
