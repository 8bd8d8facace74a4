//! A large dimension's members in a few clusters, which stand in for its margins with the other dimensions.
//!
//! 1. `k_means` gives each member a cluster, and `tables` sums the cells by cluster and each other dimension.
//! 2. Those tables are stored rounded, as the *patterns*: an NMF with a component for each cluster.
//! 3. `model` rakes them to the exact margins, and answers by maximum entropy with the cluster as a hidden dimension.

pub(crate) mod k_means;
mod model;
mod tables;

pub use model::Clusters;
