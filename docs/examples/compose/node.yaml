# The node, with Orthanc as its PACS. Both can be reached from this machine only.
name: lowdose-node

services:
  node:
    build:
      context: ../../..
      target: light
    image: lowdose:light
    # 0.0.0.0 is the container's own network. `ports` decides who can reach it.
    command: >-
      serve --spool /data/spool --forward ORTHANC@orthanc:4242
      --bind 0.0.0.0 --allow ${SCANNER_AE:-STORESCU}
    ports: ["127.0.0.1:11112:11112"]
    volumes: ["spool:/data"]
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    restart: unless-stopped

  orthanc:
    image: orthancteam/orthanc:26.7.0
    environment:
      ORTHANC_PASSWORD: ${ORTHANC_PASSWORD:?choose a password for the user orthanc}
    ports: ["127.0.0.1:4242:4242", "127.0.0.1:8042:8042"]
    volumes: ["archive:/var/lib/orthanc/db"]
    restart: unless-stopped

volumes:
  spool:
  archive:
