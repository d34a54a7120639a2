//! Small services built on the Floodwall SDK.
