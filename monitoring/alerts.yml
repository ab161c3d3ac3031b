# Prometheus rules for Ullage. docs/operations.md says what to do about each alert.
groups:
  - name: ullage
    rules:
      - alert: UllageDown
        expr: up{job="ullage"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer. See its log."

      - alert: UllageRefusingSends
        expr: ullage_accepting_sends == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.node_id }} has no room or too few replicas for sends. Its status page says which."
          page: "http://{{ $labels.instance }}/"

      - alert: UllageNoLeader
        expr: max by (cluster, node_id) (ullage_replica_leads) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "No replica of {{ $labels.node_id }} leads. Run `ullage cluster status`."

      - alert: UllageReplicaBehind
        expr: ullage_follower_in_sync == 0 or ullage_replica_following == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A replica of {{ $labels.node_id }} is not in sync. Run `ullage cluster status`."
          page: "http://{{ $labels.instance }}/#replicas"

      - alert: UllageNoFailover
        expr: ullage_controllers_answer == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No majority of the controllers answers {{ $labels.node_id }}. Run `ullage cluster status`."
          page: "http://{{ $labels.instance }}/"

      - alert: UllageDiskFilling
        expr: ullage_disk_limit_reached_in_seconds{action=~"delete-unexpired|refuse-sends"} < 86400
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node_id }} will reach its {{ $labels.action }} limit within a day. Run `ullage retention plan`."
          page: "http://{{ $labels.instance }}/#disk"

      - alert: UllageDeletionHeldBack
        expr: ullage_retention_held_back == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node_id }} deletes less than it should. Run `ullage retention status`."
          page: "http://{{ $labels.instance }}/"

      - alert: UllageMessagesLost
        expr: increase(ullage_lost_messages_total{reason!~"ttl-expired|topic-deleted|reset|group-deleted"}[15m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "Messages left {{ $labels.node_id }} unread ({{ $labels.reason }}). Run `ullage retention losses`."
          page: "http://{{ $labels.instance }}/"

      - alert: UllageStoreDamaged
        expr: increase(ullage_scrub_findings_total[1h]) > 0
        labels: {severity: critical}
        annotations:
          summary: "The scrub found damage on {{ $labels.node_id }}. See its log, and check the disk."
          page: "http://{{ $labels.instance }}/"

      - alert: UllageSendsSlow
        expr: histogram_quantile(0.99, rate(ullage_send_duration_seconds_bucket[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A send on {{ $labels.node_id }} takes over 100 ms at p99. Run `ullage doctor`."
          page: "http://{{ $labels.instance }}/"

      - alert: UllageGroupCritical
        expr: ullage_consumer_severity == 2
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.consumer_group }} on {{ $labels.topic }}: {{ $labels.verdict }}. Run `ullage lag '{{ $labels.consumer_group }}'`."
          page: "http://{{ $labels.instance }}/?group={{ $labels.consumer_group | urlquery }}"

      - alert: UllageGroupBehind
        # Without the verdict, so that a change of verdict does not start the wait again.
        expr: max without (verdict) (ullage_consumer_severity) >= 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.consumer_group }} is behind on {{ $labels.topic }}. Run `ullage lag '{{ $labels.consumer_group }}'`."
          page: "http://{{ $labels.instance }}/?group={{ $labels.consumer_group | urlquery }}"

      - alert: UllageDeadLetters
        expr: increase(rocketmq_send_to_dlq_messages_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.consumer_group }} has new dead letters. Run `ullage dlq list '{{ $labels.consumer_group }}'`."
          page: "http://{{ $labels.instance }}/?group={{ $labels.consumer_group | urlquery }}#dead-letters"
