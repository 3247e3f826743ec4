// Package debezium runs the real Debezium on Kafka Connect, for the tests and benchmarks that
// compare the relay with it.
package debezium

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/waybill-operator/waybill/hack/sandbox"
	"github.com/waybill-operator/waybill/hack/sandbox/tools"
)

// The versions that the relay is compared with.
const (
	Version        = "3.7.1.Final"
	ConnectVersion = "4.4.0"
)

// Kafka Connect's converters.
const (
	StringConverter = "org.apache.kafka.connect.storage.StringConverter"
	JSONConverter   = "org.apache.kafka.connect.json.JsonConverter"
)

// connect-api is named because Debezium would otherwise bring an older one.
var jars = tools.Maven(
	"org.apache.kafka:connect-runtime:"+ConnectVersion,
	"org.apache.kafka:connect-api:"+ConnectVersion,
	"io.debezium:debezium-connector-postgres:"+Version,
	"io.debezium:debezium-connect-plugins:"+Version,
	"org.slf4j:slf4j-simple:1.7.36",
)

// Connect is a standalone Kafka Connect worker.
type Connect struct {
	*sandbox.Process
	url string
}

// Start starts a worker in dir, with flags for its JVM. It commits offsets, and so lets slots advance, every second.
func Start(ctx context.Context, dir string, brokers, jvm []string) (*Connect, error) {
	java, err := tools.Java(ctx)
	if err != nil {
		return nil, err
	}
	classpath, err := jars.Install(ctx)
	if err != nil {
		return nil, err
	}
	ports, err := sandbox.FreePorts(1)
	if err != nil {
		return nil, err
	}
	c := &Connect{url: "http://" + sandbox.Addr(sandbox.Loopback, ports[0])}
	if err := sandbox.WriteFiles(dir, map[string]string{"worker.properties": strings.Join([]string{
		"bootstrap.servers=" + strings.Join(brokers, ","), "listeners=" + c.url, "rest.advertised.host.name=" + sandbox.Loopback,
		"key.converter=" + StringConverter, "value.converter=" + StringConverter,
		"offset.storage.file.filename=offsets", "offset.flush.interval.ms=1000",
		"plugin.discovery=service_load", "connector.client.config.override.policy=All",
	}, "\n")}); err != nil {
		return nil, err
	}
	c.Process = &sandbox.Process{
		Name: "connect", Dir: dir, LogFile: filepath.Join(dir, "log"),
		Args: slices.Concat([]string{java, "-cp", filepath.Join(classpath, "*"), "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"},
			jvm, []string{"org.apache.kafka.connect.cli.ConnectStandalone", "worker.properties"}),
		Ready: func(ctx context.Context) error { return c.call(ctx, http.MethodGet, "/health", nil, nil) },
	}
	return c, c.Start(ctx)
}

// Add starts a PostgreSQL connector with the outbox event router. Settings override its defaults.
func (c *Connect) Add(ctx context.Context, name, databaseURL string, settings map[string]string) error {
	db, err := pgconn.ParseConfig(databaseURL)
	if err != nil {
		return err
	}
	config := map[string]string{
		"connector.class": "io.debezium.connector.postgresql.PostgresConnector", "plugin.name": "pgoutput", "topic.prefix": name,
		"database.hostname": db.Host, "database.port": strconv.Itoa(int(db.Port)), "database.dbname": db.Database,
		"database.user": db.User, "database.password": db.Password,
		"transforms": "outbox", "transforms.outbox.type": "io.debezium.transforms.outbox.EventRouter",
	}
	maps.Copy(config, settings)
	return c.call(ctx, http.MethodPost, "/connectors", map[string]any{"name": name, "config": config}, nil)
}

// Remove stops a connector and forgets it. Its slot and publication stay.
func (c *Connect) Remove(ctx context.Context, name string) error {
	return c.call(ctx, http.MethodDelete, "/connectors/"+name, nil, nil)
}

// Failure returns the error that has stopped a connector's task, or the worker, if any.
func (c *Connect) Failure(ctx context.Context, name string) error {
	var status struct {
		Tasks []struct{ State, Trace string }
	}
	if err := c.call(ctx, http.MethodGet, "/connectors/"+name+"/status", nil, &status); err != nil {
		return err
	}
	for _, task := range status.Tasks {
		if task.State == "FAILED" {
			return fmt.Errorf("connector %s failed: %s", name, task.Trace)
		}
	}
	return nil
}

func (c *Connect) call(ctx context.Context, method, path string, in, out any) error {
	var body bytes.Buffer
	if in != nil {
		if err := json.NewEncoder(&body).Encode(in); err != nil {
			return err
		}
	}
	request, err := http.NewRequestWithContext(ctx, method, c.url+path, &body)
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	answer, err := io.ReadAll(response.Body)
	switch {
	case err != nil:
		return err
	case response.StatusCode >= http.StatusMultipleChoices:
		return fmt.Errorf("%s %s: %s: %s", method, path, response.Status, answer)
	case out != nil:
		return json.Unmarshal(answer, out)
	}
	return nil
}
