package tools

// The pinned tools. Debian's packages are those of the machine's release.
var (
	PostgreSQL  = conda("postgresql-18.6", "postgresql=18.6")
	RabbitMQ42  = conda("rabbitmq-4.2.5", "rabbitmq-server=4.2.5")
	RabbitMQ41  = conda("rabbitmq-4.1.3", "rabbitmq-server=4.1.3")
	RabbitMQ313 = conda("rabbitmq-3.13.7", "rabbitmq-server=3.13.7")
	Valkey      = conda("valkey-9.1.0", "valkey-server=9.1.0")
	Kafka       = Maven("org.apache.kafka:kafka_2.13:4.4.0", "org.slf4j:slf4j-simple:1.7.36")
	PgBouncer   = debian("pgbouncer", "usr/sbin/pgbouncer")
	Promtool    = debian("prometheus", "usr/bin/promtool")

	// Kubernetes holds the control plane, the kubelet, etcd, kubectl and Helm.
	Kubernetes = conda("kubernetes-1.34.3",
		"kubernetes-server=1.34.3", "kubernetes-client=1.34.3", "etcd=3.4.16", "kubernetes-helm=4.2.0")
	// Node holds what pods need besides the kubelet and containerd.
	Node       = conda("node-1.34.3", "runc=1.4.1", "cni-plugins=1.3.0", "coredns=1.8.4")
	Containerd = debian("containerd", "usr/bin/containerd", "usr/bin/containerd-shim-runc-v2", "usr/bin/ctr")
	Nftables   = debian("nftables", "usr/sbin/nft")

	// The linter's package asks for a Go toolchain, which the machine has already.
	Linter        = conda("golangci-lint-2.12.2", "--no-deps", "golangci-lint=2.12.2")
	ControllerGen = goProgram("controller-gen-0.23.0", "sigs.k8s.io/controller-tools/cmd/controller-gen@v0.23.0")

	jdk = conda("openjdk-21-maven-3.9.16", "openjdk=21", "maven=3.9.16")
)

// ByProgram maps the programs that `sandbox tool` knows to their tools.
var ByProgram = map[string]Tool{
	"controller-gen": ControllerGen,
	"golangci-lint":  Linter,
	"helm":           Kubernetes,
	"kubectl":        Kubernetes,
	"pgbouncer":      PgBouncer,
	"promtool":       Promtool,
	"psql":           PostgreSQL,
	"valkey-server":  Valkey,
}
