# yaml-language-server: $schema=schemas/platform.json
storage: lake
timezone: UTC

environments:
  dev:                      # dsp --env dev: reads the lake above, and changes nothing outside its own
    storage: lake-dev

# defaults:                 # every dataset inherits these
#   owner: data@example.com

# connections:              # folders that datasets take files from
#   partner: {type: folder, path: /mnt/partner}
