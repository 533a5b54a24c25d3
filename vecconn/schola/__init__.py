"""AMD Schola's gRPC protocol, as a server and as a client."""
