"""A server as several processes: a parent that supervises, fronts that speak HTTP and gRPC, and one engine."""
