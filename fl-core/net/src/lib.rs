//! The exchanges of fl over gRPC and MPI.
