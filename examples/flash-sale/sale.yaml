switches:
  recommendations: {degraded: false, description: Leaves recommendations off the product page}
  sale: {degraded: false, description: Closes the sale at the gateway}
rules:
  # nginx checks this one, for each client address.
  tries-per-visitor: {kind: rate, resource: buy, limit: 5, per: 10m, per_key: true}
  # The shop's SDK checks this one, in the process.
  purchases-in-flight: {kind: concurrency, resource: "POST /buy/{buyer}", limit: 500}
