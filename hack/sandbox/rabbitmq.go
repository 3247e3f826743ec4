package sandbox

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/waybill-operator/waybill/hack/sandbox/tools"
)

const rabbitMQUser = "waybill"

// RabbitMQConfig describes a cluster with the management plugin and one administrator.
type RabbitMQConfig struct {
	Host string
	// Nodes is 1 if omitted.
	Nodes int
	// Version is tools.RabbitMQ42 if omitted.
	Version tools.Tool
	// Config overrides rabbitmq.conf. An empty value leaves RabbitMQ's default.
	Config map[string]string
	// Advanced is the text of advanced.config.
	Advanced string
	Plugins  []string
	// TLS opens AMQPS and HTTPS listeners as well. Its authority is trusted for client certificates.
	TLS *Cert
	// FullSpeed gives Erlang a scheduler for every core and statistics their usual interval.
	FullSpeed bool
}

// RabbitMQ is a running cluster.
type RabbitMQ struct {
	Nodes              []*RabbitMQNode
	Username, Password string

	epmd *Process
}

// RabbitMQNode is one node.
type RabbitMQNode struct {
	*Process
	// NodeName is the Erlang name, such as rabbitmq-1@localhost.
	NodeName            string
	Addr, ManagementURL string
	// TLSAddr and ManagementTLSURL are set if the cluster has TLS.
	TLSAddr, ManagementTLSURL string
}

// Endpoints says how to reach the cluster.
func (r *RabbitMQ) Endpoints() RabbitMQEndpoints {
	endpoints := RabbitMQEndpoints{Username: r.Username, Password: r.Password, ManagementURL: r.Nodes[0].ManagementURL}
	for _, node := range r.Nodes {
		endpoints.Addrs = append(endpoints.Addrs, node.Addr)
	}
	return endpoints
}

// Processes returns the nodes' processes and that of their name server.
func (r *RabbitMQ) Processes() Group {
	var group Group
	for _, node := range r.Nodes {
		group = append(group, node.Process)
	}
	return append(group, r.epmd)
}

// Ctl runs rabbitmqctl against the node and returns its output.
func (n *RabbitMQNode) Ctl(ctx context.Context, args ...string) (string, error) {
	return n.CLI(ctx, "rabbitmqctl", args...)
}

// CLI runs one of RabbitMQ's programs, such as rabbitmq-queues, against the node.
func (n *RabbitMQNode) CLI(ctx context.Context, program string, args ...string) (string, error) {
	cmd := exec.CommandContext(ctx, filepath.Join(filepath.Dir(n.Args[0]), program), args...)
	cmd.Env = append(os.Environ(), n.Env...)
	out, err := cmd.CombinedOutput()
	if err != nil {
		return string(out), fmt.Errorf("%s %s: %w\n%s", program, strings.Join(args, " "), err, out)
	}
	return string(out), nil
}

// StartRabbitMQ makes a new cluster in dir and waits until every node has joined it.
func StartRabbitMQ(ctx context.Context, dir string, cfg RabbitMQConfig) (*RabbitMQ, error) {
	if cfg.Version.Name == "" {
		cfg.Version = tools.RabbitMQ42
	}
	home, err := cfg.Version.Install(ctx)
	if err != nil {
		return nil, err
	}
	ports, err := FreePorts(1)
	if err != nil {
		return nil, err
	}
	if err := WriteFiles(dir, map[string]string{".erlang.cookie": rand.Text()}); err != nil {
		return nil, err
	}
	env := []string{
		"HOME=" + dir, "LANG=C.UTF-8", "PATH=" + filepath.Join(home, "bin") + ":" + os.Getenv("PATH"),
		"ERL_EPMD_PORT=" + strconv.Itoa(ports[0]), "ERL_EPMD_ADDRESS=" + Loopback,
	}
	r := &RabbitMQ{Username: rabbitMQUser, Password: rand.Text(), epmd: &Process{
		Name: "epmd", Args: []string{filepath.Join(home, "bin", "epmd")}, Env: env,
		LogFile: filepath.Join(dir, "epmd.log"), Ready: Listening(Addr(Loopback, ports[0])),
	}}
	for i := range cmp.Or(cfg.Nodes, 1) {
		if err := r.addNode(home, filepath.Join(dir, fmt.Sprintf("rabbitmq-%d", i+1)), cfg); err != nil {
			return nil, err
		}
	}
	if err := r.start(ctx); err != nil {
		return nil, errors.Join(err, r.Processes().Kill())
	}
	return r, nil
}

func (r *RabbitMQ) start(ctx context.Context) error {
	if err := r.epmd.Start(ctx); err != nil {
		return err
	}
	if err := r.Nodes[0].Start(ctx); err != nil {
		return err
	}
	joins, ctx := errgroup.WithContext(ctx)
	for _, node := range r.Nodes[1:] {
		joins.Go(func() error { return node.Start(ctx) })
	}
	return joins.Wait()
}

func (r *RabbitMQ) addNode(home, dir string, cfg RabbitMQConfig) error {
	ports, err := FreePorts(5)
	if err != nil {
		return err
	}
	amqp, management, distribution, amqps, https := ports[0], ports[1], ports[2], ports[3], ports[4]
	host := cmp.Or(cfg.Host, Loopback)
	node := &RabbitMQNode{
		NodeName: filepath.Base(dir) + "@localhost",
		Addr:     Addr(host, amqp), ManagementURL: "http://" + Addr(host, management),
	}
	settings := map[string]string{
		"listeners.tcp.default": node.Addr, "management.tcp.ip": host, "management.tcp.port": strconv.Itoa(management),
		"distribution.listener.interface": Loopback, "default_user": r.Username, "default_pass": r.Password,
		"log.console": "true", "log.console.level": "warning", "log.console.use_colors": "off", "log.file": "false",
	}
	if len(r.Nodes) > 0 {
		settings["cluster_formation.peer_discovery_backend"] = "classic_config"
		settings["cluster_formation.classic_config.nodes.1"] = r.Nodes[0].NodeName
		settings["cluster_formation.classic_config.nodes.2"] = node.NodeName
	}
	if cfg.TLS != nil {
		node.TLSAddr, node.ManagementTLSURL = Addr(host, amqps), "https://"+Addr(host, https)
		settings["listeners.ssl.default"] = node.TLSAddr
		settings["management.ssl.ip"], settings["management.ssl.port"] = host, strconv.Itoa(https)
		for _, prefix := range []string{"ssl_options.", "management.ssl."} {
			settings[prefix+"cacertfile"], settings[prefix+"certfile"] = cfg.TLS.CAFile, cfg.TLS.CertFile
			settings[prefix+"keyfile"] = cfg.TLS.KeyFile
		}
	}
	// Without these, idle schedulers spin.
	erlang := "-start_epmd false +sbwt none +sbwtdcpu none +sbwtdio none"
	if !cfg.FullSpeed {
		erlang += " +S 1:1 +SDio 4 +Q 16384"
		settings["collect_statistics_interval"] = "1000"
	}
	node.Process = &Process{
		// The script of the same name in bin changes folder first.
		Name: filepath.Base(dir), Args: []string{filepath.Join(home, "lib", "rabbitmq", "sbin", "rabbitmq-server")},
		Dir: dir, LogFile: filepath.Join(dir, "log"),
		Env:   append(rabbitMQEnv(dir, node.NodeName, distribution, erlang), r.epmd.Env...),
		Ready: func(ctx context.Context) error { return r.serving(ctx, node) },
	}
	r.Nodes = append(r.Nodes, node)
	return WriteFiles(dir, map[string]string{
		"rabbitmq.conf":     keyValues("%s = %s", settings, cfg.Config),
		"advanced.config":   cmp.Or(cfg.Advanced, "[].\n"),
		"enabled_plugins":   "[" + strings.Join(append([]string{"rabbitmq_management"}, cfg.Plugins...), ",") + "].\n",
		"rabbitmq-env.conf": "",
	})
}

func rabbitMQEnv(dir, nodeName string, distributionPort int, erlang string) []string {
	return []string{
		"RABBITMQ_NODENAME=" + nodeName,
		"RABBITMQ_DIST_PORT=" + strconv.Itoa(distributionPort),
		"RABBITMQ_CONFIG_FILE=" + filepath.Join(dir, "rabbitmq.conf"),
		"RABBITMQ_ADVANCED_CONFIG_FILE=" + filepath.Join(dir, "advanced.config"),
		"RABBITMQ_CONF_ENV_FILE=" + filepath.Join(dir, "rabbitmq-env.conf"),
		"RABBITMQ_ENABLED_PLUGINS_FILE=" + filepath.Join(dir, "enabled_plugins"),
		"RABBITMQ_MNESIA_BASE=" + filepath.Join(dir, "data"),
		"RABBITMQ_LOG_BASE=" + dir,
		"RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS=" + erlang,
		"RABBITMQ_CTL_ERL_ARGS=-start_epmd false +S 1:1 +sbwt none +sbwtdcpu none +sbwtdio none",
		// By default every node on the machine pins its first scheduler to the same core.
		"RABBITMQ_SCHEDULER_BIND_TYPE=u",
		// The start script then becomes the node, instead of staying on as its parent.
		"RUNNING_UNDER_SYSTEMD=true",
	}
}

func (r *RabbitMQ) serving(ctx context.Context, node *RabbitMQNode) error {
	// The AMQP listener is the last thing that a node starts.
	if err := dial(ctx, node.Addr); err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, node.ManagementURL+"/api/whoami", nil)
	if err != nil {
		return err
	}
	request.SetBasicAuth(r.Username, r.Password)
	response, err := new(http.Transport{DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return err
	}
	if response.StatusCode != http.StatusOK {
		err = fmt.Errorf("the management API answers %s", response.Status)
	}
	return errors.Join(err, response.Body.Close())
}
