# An edit reaches every agent within about a minute, and a node that it cuts off rolls it back.
apiVersion: v1
kind: ConfigMap
metadata:
  name: gpuwfq-policy
  namespace: gpuwfq
data:
  policy.toml: |
    version = 1
    default_class = "training"
    trust_dscp = false           # only the rules below can earn a class

    [class.serving]
    weight = 100
    dscp = "EF"
    rate = "30%"
    ceil = "90%"
    latency_slo = "80ms"
    users = ["root"]             # nobody else may claim it
    match.pods = [{ namespace = "serving" }]   # and no ports, since anyone can choose a port

    [class.interactive]
    weight = 30
    dscp = "AF21"
    rate = "5%"
    match.pods = [{ namespace = "notebooks" }, { namespace = "kube-system" }, { namespace = "gpuwfq" }]
    match.ports = [22, 2379, 2380, 6443, 10250]   # so that training cannot cut the node off from its cluster

    [class.training]             # with batch evaluation
    weight = 10
    dscp = "CS1"
    rate = "20%"
    match.pods = [{}]            # every other pod, whatever ports it uses
    match.cgroups = ["user.slice"]   # and every shell job on the node

    [kubernetes]
    annotations = { "*" = ["training"], research = ["interactive"] }

    [[link]]
    interface = "bond*"
    exclude = ["*.*"]
    optional = true
    rate = "95%"

    [[link]]
    interface = "e[nt]*"         # skips the bond's members
    exclude = ["eni*", "*.*"]    # the AWS CNI's pods, and VLANs
    optional = true
    rate = "95%"                 # a virtual NIC has no speed, and needs a rate such as "25gbit"
