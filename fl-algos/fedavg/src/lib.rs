//! FedAvg for fl.
