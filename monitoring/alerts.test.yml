# promtool test rules alerts.test.yml
rule_files: [alerts.yml]
tests:
  - interval: 1m
    input_series:
      - series: ullage_consumer_severity{instance="mq1:10980",consumer_group="billing|eu",topic="orders",verdict="blocked"}
        values: 2x10
      - series: ullage_consumer_severity{consumer_group="audit",topic="orders",verdict="healthy"}
        values: 0x10
      - series: ullage_lost_messages_total{instance="mq1:10980",node_id="broker-a",reason="expired"}
        values: 0x4 180x5
      - series: ullage_lost_messages_total{node_id="broker-a",reason="ttl-expired"}
        values: 0+10x10
      - series: ullage_disk_limit_reached_in_seconds{node_id="broker-a",action="delete-read"}
        values: 3600x40
      - series: ullage_disk_limit_reached_in_seconds{instance="mq1:10980",node_id="broker-a",action="refuse-sends"}
        values: 7200x40
      - series: ullage_replica_leads{cluster="c",node_id="broker-a",instance="first"}
        values: 1x4 0x5
      - series: ullage_replica_leads{cluster="c",node_id="broker-a",instance="second"}
        values: 0x10
    alert_rule_test:
      - alertname: UllageNoLeader
        eval_time: 4m
      - alertname: UllageNoLeader
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: critical, cluster: c, node_id: broker-a}
            exp_annotations:
              summary: "No replica of broker-a leads. Run `ullage cluster status`."
      - alertname: UllageDiskFilling
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: warning, instance: "mq1:10980", node_id: broker-a, action: refuse-sends}
            exp_annotations:
              summary: "broker-a will reach its refuse-sends limit within a day. Run `ullage retention plan`."
              page: "http://mq1:10980/#disk"
      - alertname: UllageGroupCritical
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, instance: "mq1:10980", consumer_group: "billing|eu", topic: orders, verdict: blocked}
            exp_annotations:
              summary: "billing|eu on orders: blocked. Run `ullage lag 'billing|eu'`."
              page: "http://mq1:10980/?group=billing%7Ceu"
      - alertname: UllageMessagesLost
        eval_time: 3m
      - alertname: UllageMessagesLost
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: critical, instance: "mq1:10980", node_id: broker-a, reason: expired}
            exp_annotations:
              summary: "Messages left broker-a unread (expired). Run `ullage retention losses`."
              page: "http://mq1:10980/"
