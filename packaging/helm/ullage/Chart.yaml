apiVersion: v2
name: ullage
description: A drop-in RocketMQ broker and name server, with replicas that fail over
type: application
version: 0.2.0
appVersion: 0.2.0
# A voter takes its id from the label that gives a pod's index.
kubeVersion: ">=1.28.0-0"
