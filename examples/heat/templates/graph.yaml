heat_template_version: 2018-08-31
description: Two slow servers that need a network, and a balancer that needs both.
resources:
  network:
    type: OS::Heat::TestResource
    properties: {value: net}
  left:
    type: OS::Heat::TestResource
    properties: {value: {list_join: ["-", [{get_attr: [network, output]}, left]]}, wait_secs: 6}
  right:
    type: OS::Heat::TestResource
    properties: {value: {list_join: ["-", [{get_attr: [network, output]}, right]]}, wait_secs: 6}
  balancer:
    type: OS::Heat::TestResource
    properties: {value: {list_join: ["+", [{get_attr: [left, output]}, {get_attr: [right, output]}]]}}
outputs:
  members: {value: {get_attr: [balancer, output]}}
