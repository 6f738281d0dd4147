name: encoderguard

x-encoderguard: &encoderguard
  build: .
  init: true
  working_dir: /data

x-server: &server
  <<: *encoderguard
  restart: unless-stopped
  stop_grace_period: 30s
  healthcheck:
    test:
      - CMD
      - python
      - -c
      - import os, urllib.request as r; r.build_opener(r.ProxyHandler({})).open(f"http://127.0.0.1:{os.environ['ENCODERGUARD_PORT']}/readyz", timeout=4)
    interval: 5s
    timeout: 5s
    retries: 5
    start_period: 120s

x-arbitration: &arbitration
  ENCODERGUARD_STATE: arbitrator
  ENCODERGUARD_DATABASE: &database postgresql://arbitrator:${POSTGRES_PASSWORD:-arbitrator}@postgres:5432/arbitrator
  ENCODERGUARD_SUSPECT_HOST: ${SUSPECT_HOSTS:-}

# An adapter is committed with the encoder, so answers with and without one need a registration each.
x-registration: &registration registration/${EMMA:+emma-}registration.json

services:
  postgres:
    image: postgres:17-alpine
    restart: unless-stopped
    environment:
      POSTGRES_USER: arbitrator
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-arbitrator}
      POSTGRES_DB: arbitrator
    volumes:
      - postgres:/var/lib/postgresql/data
    networks: [records]
    healthcheck:
      # Over TCP, since while the image sets itself up it answers on its socket alone.
      test: [CMD, pg_isready, --host=127.0.0.1, --port=5432, -U, arbitrator, -d, arbitrator]
      interval: 2s
      timeout: 2s
      retries: 30

  redis:
    image: redis:7.4-alpine
    command: [redis-server, --appendonly, "yes", --appendfsync, always, --maxmemory-policy, noeviction]
    restart: unless-stopped
    volumes:
      - redis:/data
    networks: [ledger]
    healthcheck:
      test: [CMD-SHELL, redis-cli ping | grep -q PONG]
      interval: 2s
      timeout: 2s
      retries: 30

  # Makes whichever of the encoder, the two keys and any adapter is missing, and exits.
  bootstrap:
    <<: *encoderguard
    command:
      - sh
      - -ec
      - |
        umask 077
        [ -f encoder/encoder.json ] ||
          encoderguard train 'sample[0:2000]' --out encoder --epochs ${EPOCHS:-30} --force
        [ -z "${EMMA:+on}" ] || [ -f encoder/emma/adapter.json ] ||
          encoderguard emma encoder 'sample[0:${EMMA_IMAGES:-4000}]' --out encoder/emma --keep-neighbours
        [ -s keys/customer.key ] ||
          encoderguard keys create customer --budget ${BUDGET:-5000} > keys/customer.key ||
          encoderguard keys rotate customer > keys/customer.key
        cp keys/customer.key customer/customer.key
        [ -s keys/owner.key ] ||
          encoderguard arbitrator keys create owner --state arbitrator > keys/owner.key ||
          encoderguard arbitrator keys rotate owner --state arbitrator > keys/owner.key
    environment:
      ENCODERGUARD_REDIS: redis://redis:6379/0
      ENCODERGUARD_DATABASE: *database
    volumes:
      - encoder:/data/encoder
      - keys:/data/keys
      - customer:/data/customer
      - arbitrator:/data/arbitrator
    networks: [default, ledger, records]
    depends_on:
      redis:
        condition: service_healthy
      postgres:
        condition: service_healthy

  # Registers the encoder with the arbitrator, unless that is done, and exits.
  register:
    <<: *encoderguard
    command:
      - sh
      - -ec
      - >-
        [ -f "$$REGISTRATION" ] ||
        ENCODERGUARD_KEY=$$(cat keys/owner.key)
        exec encoderguard register encoder --data 'sample[0:${PROBES:-4000}]'
        ${EMMA:+--emma encoder/emma} --url http://arbitrator:8001 --out "$$REGISTRATION"
    environment:
      REGISTRATION: *registration
    volumes:
      - encoder:/data/encoder:ro
      - keys:/data/keys:ro
      - registration:/data/registration
    depends_on:
      arbitrator:
        condition: service_healthy

  service:
    <<: *server
    command: [encoderguard, serve, --encoder, encoder]
    environment:
      ENCODERGUARD_HOST: 0.0.0.0
      ENCODERGUARD_PORT: "8000"
      ENCODERGUARD_EMMA: ${EMMA:+encoder/emma}
      ENCODERGUARD_REGISTRATION: *registration
      ENCODERGUARD_REDIS: redis://redis:6379/0
    ports:
      - 127.0.0.1:${SERVICE_PORT:-8000}:8000
    volumes:
      - encoder:/data/encoder:ro
      - registration:/data/registration:ro
    networks: [default, ledger]
    depends_on:
      redis:
        condition: service_healthy
      register:
        condition: service_completed_successfully

  # Without ADMIN_KEY, it makes a key at its first start, and keeps that in its volume.
  console:
    <<: *server
    command:
      - sh
      - -ec
      - |
        umask 077
        if [ -z "$$ENCODERGUARD_ADMIN_KEY" ]; then
          [ -s console/admin.key ] ||
            python -c 'import secrets; print(secrets.token_hex(24))' > console/admin.key
          export ENCODERGUARD_ADMIN_KEY="$$(cat console/admin.key)"
        fi
        exec encoderguard console
    environment:
      ENCODERGUARD_HOST: 0.0.0.0
      ENCODERGUARD_PORT: "8002"
      ENCODERGUARD_REDIS: redis://redis:6379/0
      ENCODERGUARD_ADMIN_KEY: ${ADMIN_KEY:-}
      ENCODERGUARD_ADMIN: ${ADMINS:-}
      ENCODERGUARD_WEBHOOK: ${WEBHOOK:-}
      ENCODERGUARD_WEBHOOK_SECRET: ${WEBHOOK_SECRET:-}
    ports:
      - 127.0.0.1:${CONSOLE_PORT:-8002}:8002
    volumes:
      - console:/data/console
    networks: [admin, ledger]
    depends_on:
      redis:
        condition: service_healthy

  arbitrator:
    <<: *server
    command: [encoderguard, arbitrator, serve, --no-worker]
    environment:
      <<: *arbitration
      ENCODERGUARD_HOST: 0.0.0.0
      ENCODERGUARD_PORT: "8001"
    ports:
      - 127.0.0.1:${ARBITRATOR_PORT:-8001}:8001
    volumes:
      - arbitrator:/data/arbitrator
    networks: [default, records]
    depends_on:
      bootstrap:
        condition: service_completed_successfully

  worker:
    <<: *encoderguard
    restart: unless-stopped
    command: [encoderguard, arbitrator, worker]
    environment: *arbitration
    scale: ${WORKERS:-1}
    volumes:
      - arbitrator:/data/arbitrator
    networks: [default, records]
    depends_on:
      arbitrator:
        condition: service_healthy

  thief:
    <<: *encoderguard
    profiles: [thief]
    command:
      - sh
      - -ec
      - >-
        ENCODERGUARD_KEY=$$(cat customer/customer.key)
        exec python -P -m attacker_client --url http://service:8000
        --queries 'sample[4000:]' --budget ${QUERIES:-4000} --epochs ${EPOCHS:-30}
        --out thief/${EMMA:+emma-}copy --force
    volumes:
      - customer:/data/customer:ro
      - thief:/data/thief
    depends_on:
      service:
        condition: service_healthy

  # The owner's claim against the thief's copy.
  claim:
    <<: *encoderguard
    profiles: [claim]
    command:
      - sh
      - -ec
      - >-
        ENCODERGUARD_KEY=$$(cat keys/owner.key)
        exec encoderguard claim "$$REGISTRATION" thief/${EMMA:+emma-}copy --url http://arbitrator:8001
        --out case --force
    environment:
      REGISTRATION: *registration
      ENCODERGUARD_REDIS: redis://redis:6379/0
    volumes:
      - keys:/data/keys:ro
      - registration:/data/registration:ro
      - thief:/data/thief:ro
      - case:/data/case
    networks: [default, ledger]
    depends_on:
      redis:
        condition: service_healthy
      worker:
        condition: service_started

# A container that names no network is on `default` alone, and so reaches neither database.
networks:
  admin: # The console's way to its port and its webhook. No other container is on it.
  ledger:
    internal: true
  records:
    internal: true

volumes:
  postgres:
  redis:
  encoder:
  keys:
  registration:
  case:
  arbitrator:
  customer:
  thief:
  console:
