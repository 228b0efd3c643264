//! Keys, limits and quotas, through the gRPC API.
