"""The gRPC front. It is imported only with --grpc-port."""
