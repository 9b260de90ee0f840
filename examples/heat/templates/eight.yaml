heat_template_version: 2018-08-31
description: Eight slow resources that do not depend on each other.
resources:
  server1: {type: "OS::Heat::TestResource", properties: {wait_secs: 15}}
  server2: {type: "OS::Heat::TestResource", properties: {wait_secs: 15}}
  server3: {type: "OS::Heat::TestResource", properties: {wait_secs: 15}}
  server4: {type: "OS::Heat::TestResource", properties: {wait_secs: 15}}
  server5: {type: "OS::Heat::TestResource", properties: {wait_secs: 15}}
  server6: {type: "OS::Heat::TestResource", properties: {wait_secs: 15}}
  server7: {type: "OS::Heat::TestResource", properties: {wait_secs: 15}}
  server8: {type: "OS::Heat::TestResource", properties: {wait_secs: 15}}
