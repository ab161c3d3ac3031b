# One broker with its name server. See docs/containers.md.
services:
  ullage:
    image: ${ULLAGE_IMAGE:-localhost/ullage:0.2.0}
    environment:
      # Other containers ask ullage:9876, and are given this name.
      ULLAGE_CONF_BROKER_IP1: ullage
      # Programs on the host ask 127.0.0.1:9876, and are given this address.
      ULLAGE_CONF_OUTSIDE_ADDRESS: 127.0.0.1:10911
      ULLAGE_CONF_ADMIN_LISTEN_ADDRESS: 0.0.0.0:10980
      ULLAGE_CONF_ADMIN_TOKEN: ${ULLAGE_ADMIN_TOKEN:?put one of 16 or more characters into .env}
      # This one is for commands that are run in the container.
      ULLAGE_ADMIN_TOKEN: ${ULLAGE_ADMIN_TOKEN}
    # Whoever connects may do anything, so turn on access control before you publish beyond loopback.
    ports:
      - 127.0.0.1:9876:9877
      - 127.0.0.1:10909:10909
      - 127.0.0.1:10911:10911
      - 127.0.0.1:8081:8081
      - 127.0.0.1:10980:10980
    volumes:
      - store:/var/lib/ullage
    healthcheck:
      test: [CMD, ullage, ready]
      interval: 10s
      start_period: 5m
    restart: unless-stopped
    stop_grace_period: 2m
    read_only: true
    cap_drop: [ALL]
    security_opt:
      - no-new-privileges
      - seccomp=seccomp.json

volumes:
  store:
