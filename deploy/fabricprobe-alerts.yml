# Prometheus alerts on the metrics of fabricprobe-node.timer.
groups:
  - name: fabricprobe
    rules:
      - alert: FabricprobeFailure
        expr: fabricprobe_finding{command="node", severity="fail"} > 0
        for: 10m
        annotations:
          summary: "{{ $labels.host }}: {{ $labels.rule }} {{ $labels.subject }}"
          description: "For the evidence and the fix, run on the node: fabricprobe node --from /run/fabricprobe/node.json"
      - alert: FabricprobeLinkFlap
        expr: max_over_time(fabricprobe_finding{command="node", rule="rdma.link-flap"}[1h]) > 0
        annotations:
          summary: "{{ $labels.host }}: the link of {{ $labels.subject }} has dropped in the last hour"
          description: "Reseat or replace the cable and transceivers, and read the switch port's log."
      # These come and go between two runs, and so may never last as long as a failure must.
      - alert: FabricprobeGPUDegraded
        expr: max_over_time(fabricprobe_finding{command="node", severity!="info", rule=~"gpu.(throttled|nvlink-errors|memory-errors)"}[1h]) > 0
        annotations:
          summary: "{{ $labels.host }}: {{ $labels.rule }} on {{ $labels.subject }} in the last hour"
          description: "One slow GPU holds a whole job back. Run: fabricprobe explain {{ $labels.rule }}"
      - alert: FabricprobePortDegraded
        expr: max_over_time(fabricprobe_finding{command="node", severity="warn", rule=~"rdma.(cable|qos|firmware)"}[1h]) > 0
        annotations:
          summary: "{{ $labels.host }}: {{ $labels.rule }} on {{ $labels.subject }} in the last hour"
          description: "The port may lose packets under load. Run: fabricprobe explain {{ $labels.rule }}"
      # A run that could not judge the node leaves the earlier metrics in place.
      - alert: FabricprobeStale
        expr: time() - fabricprobe_report_timestamp_seconds{command="node"} > 1200
        annotations:
          summary: "{{ $labels.host }} has not been judged for 20 minutes"
          description: "Run on the node: systemctl status fabricprobe-node.service"
