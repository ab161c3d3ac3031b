# Three name servers that vote, and one broker on two replicas. See docs/containers.md.
x-container: &container
  image: ${ULLAGE_IMAGE:-localhost/ullage:0.2.0}
  restart: unless-stopped
  # A leader hands over, and then forwards for up to 35 seconds.
  stop_grace_period: 2m
  read_only: true
  cap_drop: [ALL]
  security_opt:
    - no-new-privileges
    - seccomp=seccomp.json

x-name-server: &name-server
  ULLAGE_CONF_BIND_ADDRESS: 0.0.0.0
  # Routes that are asked for on this port give the replicas' outside addresses.
  ULLAGE_CONF_OUTSIDE_LISTEN_PORT: "9877"
  ULLAGE_CONF_ENABLE_CONTROLLER_IN_NAMESRV: "true"
  ULLAGE_CONF_CONTROLLER_DLEGER_PEERS: n0-namesrv0:9878;n1-namesrv1:9878;n2-namesrv2:9878

x-replica: &replica
  ULLAGE_CONF_BROKER_NAME: broker-a
  ULLAGE_CONF_NAMESRV_ADDR: namesrv0:9876;namesrv1:9876;namesrv2:9876
  ULLAGE_CONF_ENABLE_CONTROLLER_MODE: "true"
  ULLAGE_CONF_CONTROLLER_ADDR: namesrv0:9878;namesrv1:9878;namesrv2:9878
  # The replicas share a host, where each would otherwise take every core and half the memory.
  ULLAGE_CONF_SHARDS: "1"
  ULLAGE_CONF_MEMORY_BUDGET: 1GiB
  ULLAGE_CONF_ADMIN_LISTEN_ADDRESS: 0.0.0.0:10980
  ULLAGE_CONF_ADMIN_TOKEN: ${ULLAGE_ADMIN_TOKEN:?put one of 16 or more characters into .env}
  # These are for commands that are run in the container.
  ULLAGE_ADMIN_TOKEN: ${ULLAGE_ADMIN_TOKEN}
  NAMESRV_ADDR: namesrv0:9876;namesrv1:9876;namesrv2:9876

x-healthcheck: &healthcheck
  test: [CMD, ullage, ready]
  interval: 10s
  start_period: 5m

# Whoever connects may do anything, so turn on access control before you publish beyond loopback.
services:
  namesrv0:
    <<: *container
    command: [namesrv]
    environment:
      <<: *name-server
      ULLAGE_CONF_CONTROLLER_DLEGER_SELF_ID: n0
    ports: ["127.0.0.1:9876:9877"]
    volumes: ["namesrv0:/var/lib/ullage"]

  namesrv1:
    <<: *container
    command: [namesrv]
    environment:
      <<: *name-server
      ULLAGE_CONF_CONTROLLER_DLEGER_SELF_ID: n1
    ports: ["127.0.0.1:9886:9877"]
    volumes: ["namesrv1:/var/lib/ullage"]

  namesrv2:
    <<: *container
    command: [namesrv]
    environment:
      <<: *name-server
      ULLAGE_CONF_CONTROLLER_DLEGER_SELF_ID: n2
    ports: ["127.0.0.1:9896:9877"]
    volumes: ["namesrv2:/var/lib/ullage"]

  replica0:
    <<: *container
    environment:
      <<: *replica
      ULLAGE_CONF_BROKER_IP1: replica0
      ULLAGE_CONF_OUTSIDE_ADDRESS: 127.0.0.1:10911
    ports:
      - 127.0.0.1:10909:10909
      - 127.0.0.1:10911:10911
      - 127.0.0.1:8081:8081
      - 127.0.0.1:10980:10980
    volumes: ["replica0:/var/lib/ullage"]
    healthcheck: *healthcheck

  replica1:
    <<: *container
    environment:
      <<: *replica
      ULLAGE_CONF_BROKER_IP1: replica1
      ULLAGE_CONF_OUTSIDE_ADDRESS: 127.0.0.1:10921
    ports:
      - 127.0.0.1:10919:10909
      - 127.0.0.1:10921:10911
      - 127.0.0.1:8091:8081
      - 127.0.0.1:10990:10980
    volumes: ["replica1:/var/lib/ullage"]
    healthcheck: *healthcheck

volumes:
  namesrv0:
  namesrv1:
  namesrv2:
  replica0:
  replica1:
