package main

import (
	"context"
	"fmt"
	"io"
	"path/filepath"
	"strings"

	"github.com/waybill-operator/waybill/hack/image"
	"github.com/waybill-operator/waybill/hack/sandbox/stack"
)

const shopImage = "shop:demo"

func (d *demo) shopProgram() string { return filepath.Join(d.root, "bin", "shop") }

func (d *demo) deploy(ctx context.Context) error {
	d.say("installing Waybill with Helm")
	if err := d.box.Install(ctx, io.Discard, "--set=auditInterval="+auditInterval.String()); err != nil {
		return err
	}
	if err := d.shop(ctx, "setup"); err != nil {
		return err
	}
	if err := d.box.Load(ctx, image.Spec{Tags: []string{shopImage}, Files: map[string]string{"/shop": d.shopProgram()}}); err != nil {
		return err
	}
	d.say("applying the flow: order -> RabbitMQ -> inventory -> Kafka -> payments -> Kafka -> notifications")
	apply := []string{"apply"}
	for _, name := range []string{"rabbitmq-flow", "kafka-flow", "dispatch"} {
		apply = append(apply, "--filename="+filepath.Join(d.root, "config", "samples", name+".yaml"))
	}
	if _, err := d.kubectl(ctx, apply...); err != nil {
		return err
	}
	if err := d.box.Apply(ctx, stack.DemoNamespace, d.services()); err != nil {
		return err
	}
	if err := d.awaitReady(ctx); err != nil {
		return err
	}
	if _, err := d.kubectl(ctx, "wait", "--for=condition=Available", "--timeout=3m", "deployments", "--all"); err != nil {
		return err
	}
	return d.declareWitness()
}

func (d *demo) services() string {
	provider := fmt.Sprintf("--provider=http://provider.%s.svc:8080", stack.DemoNamespace)
	var manifests strings.Builder
	for _, w := range []stack.Workload{
		{Name: "provider", Command: []string{"--listen=:8080"}, ReadyPath: "/healthz"},
		{Name: "inventory", Command: []string{"--settings-dir=" + stack.SettingsDir}, ConfigMap: "inventory-delivery"},
		{Name: "payments", Command: []string{"--settings-dir=" + stack.SettingsDir, provider}, ConfigMap: "payments-delivery"},
		{Name: "notifications", Command: []string{"--listen=:8080", provider}, ReadyPath: "/healthz"},
	} {
		w.Image, w.Command = shopImage, append([]string{"/shop", w.Name}, w.Command...)
		w.Env = map[string]string{
			"POSTGRES_URL":  d.endpoints.PostgresURL + "?pool_max_conns=32",
			"AMQP_URL":      d.endpoints.RabbitMQ.URL("/"),
			"KAFKA_BROKERS": strings.Join(d.endpoints.KafkaBrokers, ","),
		}
		manifests.WriteString(w.Manifest())
	}
	return manifests.String()
}

func (d *demo) awaitReady(ctx context.Context) error {
	_, err := d.kubectl(ctx, "wait", "--for=condition=Ready", "--timeout=3m", "deliverypolicies,outboxrelays", "--all")
	return err
}
