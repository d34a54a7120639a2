//! A flash sale: nginx holds each visitor to a rate, the shop hands out the stock, and the order service works
//! through the winners at its own pace. `examples/flash-sale/README.md` says how to run it.

pub mod orders;
pub mod shop;

/// The stock on sale.
const STOCK: &str = "sneakers";
