# Prometheus alert rules. They expect Floodwall's servers under job="floodwall", scraped with a viewer token.
# docs/operations.md says what to do about each.
groups:
  - name: floodwall
    rules:
      - alert: FloodwallServerDown
        expr: up{job="floodwall"} == 0
        for: 1m
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.instance }} does not answer."
      - alert: FloodwallNeedsAnOperator
        expr: max by (kind) (floodwall_alerts{kind=~"evictions_held|store_restored|stock_frozen|stock_damaged"}) > 0
        labels: {severity: page}
        annotations:
          summary: "Floodwall raises {{ $labels.kind }}. `floodwall alerts` has the details."
      - alert: FloodwallDegraded
        expr: max by (kind) (floodwall_alerts{kind=~"store_unreachable|store_full|ids_refused|limits_on_shares"}) > 0
        for: 1m
        labels: {severity: page}
        annotations:
          summary: "Floodwall raises {{ $labels.kind }}. `floodwall alerts` has the details."
      - alert: FloodwallWarning
        expr: >-
          max by (kind) (floodwall_alerts{kind!~"evictions_held|store_restored|stock_frozen|stock_damaged|store_unreachable|store_full|ids_refused|limits_on_shares"}) > 0
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: "Floodwall raises {{ $labels.kind }}. `floodwall alerts` has the details."
      - alert: FloodwallWritesFailing
        expr: rate(floodwall_store_failed_writes_total[1m]) > 0
        for: 3m
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.instance }} cannot write its store. Check the disk, or etcd's quota."
      - alert: FloodwallOverloaded
        expr: rate(floodwall_shed_calls_total[1m]) > 0 or rate(floodwall_refused_connections_total[1m]) > 0
        for: 3m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.instance }} is turning calls or connections away."
