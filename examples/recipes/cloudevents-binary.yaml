# CloudEvents in binary mode. The headers' prefix is cloudEvents_ or cloudEvents:, and Knative's have none.
queues:
  - name: orders
    message:
      method: '.meta | with_entries(.key |= sub("^cloudEvents[_:]"; "")) | .type'
      id: '.meta | with_entries(.key |= sub("^cloudEvents[_:]"; "")) | select(.id) | "\(.source) \(.id)"'
    pipelines:
      - {method: com.shop.order.placed, stages: [{name: ship, output: '{shipped: (.data.order // .data_base64)}'}]}
