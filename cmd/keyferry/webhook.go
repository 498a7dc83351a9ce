package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"strconv"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"
	"k8s.io/client-go/util/cert"

	"github.com/keyferry/keyferry/agent/wire"
	"github.com/keyferry/keyferry/certs"
	"github.com/keyferry/keyferry/delivery"
	"github.com/keyferry/keyferry/internal/fair"
	"github.com/keyferry/keyferry/internal/health"
	"github.com/keyferry/keyferry/internal/kube"
	"github.com/keyferry/keyferry/webhook"
)

// drainTime is how long the webhook serves on after SIGTERM, while the Service stops sending to it.
const drainTime = 5 * time.Second

type webhookFlags struct {
	serverFlags
	admissionPort, deliveryPort int
	clientCA, agentResources    string
	agent                       webhook.Agent
	images                      imageFlags
}

func webhookCommand() *cobra.Command {
	var f webhookFlags
	command := &cobra.Command{
		Use: "webhook", Short: "Run admission and delivery (the chart does this)", Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error { return runWebhook(command.Context(), &f) },
	}
	flags := command.Flags()
	f.add(flags)
	flags.IntVar(&f.admissionPort, "admission-port", 9443, "the port for the API server")
	flags.IntVar(&f.deliveryPort, "delivery-port", wire.Port, "the port behind the Service's delivery port")
	flags.StringVar(&f.clientCA, "client-ca", "", "a PEM file of the CA whose client certificates admission requires")
	flags.StringVar(&f.agent.Image, "agent-image", "", "the agent's image")
	flags.StringVar((*string)(&f.agent.PullPolicy), "agent-pull-policy", "IfNotPresent", "the agent's imagePullPolicy")
	flags.StringSliceVar(&f.agent.PullSecrets, "agent-pull-secrets", nil, "pull secrets to add to injected pods")
	flags.StringVar(&f.agentResources, "agent-resources", "{}", "the agent's resources as JSON, in place of those worked out from each pod")
	f.images.add(flags)
	cobra.CheckErr(command.MarkFlagRequired("agent-image"))
	return command
}

// deliveryAddresses puts the Service's IP first: it needs no DNS, which a mesh or the host's network may not give the agent.
func deliveryAddresses(namespace string) []string {
	port := strconv.Itoa(wire.Port)
	addresses := []string{net.JoinHostPort(certs.AdmissionName(namespace), port)}
	if ip := os.Getenv("KEYFERRY_WEBHOOK_SERVICE_HOST"); ip != "" {
		return append([]string{net.JoinHostPort(ip, port)}, addresses...)
	}
	return addresses
}

func runWebhook(stopping context.Context, f *webhookFlags) error {
	if err := json.Unmarshal([]byte(f.agentResources), &f.agent.Resources); err != nil {
		return fmt.Errorf("--agent-resources: %w", err)
	}
	f.agent.Addresses = deliveryAddresses(f.namespace)
	drained, cancel := context.WithCancel(context.WithoutCancel(stopping))
	defer cancel()
	context.AfterFunc(stopping, func() { time.AfterFunc(drainTime, cancel) })
	group, ctx := errgroup.WithContext(drained)

	s, err := newServer(ctx, "keyferry-webhook", &f.serverFlags)
	if err != nil {
		return err
	}
	explain := certs.IssuedByReconciler
	if f.certManager {
		var certificate kube.Cache
		certificate, explain = certs.IssuedByCertManager(s.cluster)
		go certificate.Run(ctx)
	}
	serving := certs.NewServing(s.material, explain)
	cluster, policies := webhook.CacheCluster(s.cluster, s.catalog)
	injector := &webhook.Injector{Agent: f.agent, CA: serving.DeliveryCA}
	images, err := f.images.setUp(s, injector)
	if err != nil {
		return err
	}
	admission := &webhook.Server{
		Admission:   &webhook.Admission{Injector: injector, Cluster: cluster, Audit: s.audit},
		Certificate: serving.Admission, IsProof: serving.IsProof, Stopping: stopping,
		Strangers: s.transfers, APIServers: fair.NewPool(fair.MemoryLimit() / 8),
	}
	if f.clientCA != "" {
		if admission.ClientCAs, err = cert.NewPool(f.clientCA); err != nil {
			return fmt.Errorf("%w: correct the chart's webhook.clientCA", err)
		}
	}
	deliveries := delivery.NewServer(s.cluster, s.catalog, images, serving.DigestKey, s.audit)

	caches := kube.Caches{s.catalog, s.material, policies, deliveries.Caches()}
	go caches.Run(ctx)
	go serving.Run(ctx)
	group.Go(func() error { return health.Serve(ctx, f.healthAddress, s.startup.Check, s.watchdog) })
	group.Go(func() error {
		if !s.startup.Await(ctx, caches.Synced) || !s.startup.Await(ctx, serving.Ready) {
			return nil
		}
		deliveries.TakeOver(ctx, f.podName, serving.DeliveryCA())
		forAdmission, admissionErr := new(net.ListenConfig).Listen(ctx, "tcp", ":"+strconv.Itoa(f.admissionPort))
		forDelivery, deliveryErr := new(net.ListenConfig).Listen(ctx, "tcp", ":"+strconv.Itoa(f.deliveryPort))
		if err := errors.Join(admissionErr, deliveryErr); err != nil {
			return err
		}
		group.Go(func() error { return admission.Serve(ctx, forAdmission) })
		s.startup.Finish()
		return deliveries.Serve(ctx, fair.Listen(forDelivery, s.transfers), serving.Delivery)
	})
	return group.Wait()
}
