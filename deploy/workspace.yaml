load_from:
  - grpc_server:
      host: {env: DSP_CODE_HOST}
      port: {env: DSP_CODE_PORT}
      location_name: datasets
