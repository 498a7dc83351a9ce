// Package gcptest stands in for Secret Manager, on the SDK's own gRPC server interface, and for the services that issue its tokens.
package gcptest

import (
	"context"
	"fmt"
	"hash/crc32"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	pb "cloud.google.com/go/secretmanager/apiv1/secretmanagerpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/keyferry/keyferry/api/v1alpha1"
	"github.com/keyferry/keyferry/providers/providertest"
)

const pageSize = 5

// A Cloud is one project's secrets in one location.
type Cloud struct {
	*providertest.Server
	pb.UnimplementedSecretManagerServiceServer
	Tokens providertest.Tokens
	// Trust is which workloads may impersonate which service accounts.
	Trust providertest.Trust

	location, parent string
	privateKey       []byte

	mu       sync.Mutex
	secrets  map[string][]*pb.SecretPayload
	refusals map[string]error
	reader   string
}

// Start serves at address until the test ends. location is empty for global secrets.
func Start(t testing.TB, address, location string) *Cloud {
	t.Helper()
	c := &Cloud{location: location, parent: "projects/example", secrets: map[string][]*pb.SecretPayload{}, refusals: map[string]error{}}
	if location != "" {
		c.parent += "/locations/" + location
	}
	service := grpc.NewServer()
	pb.RegisterSecretManagerServiceServer(service, c)
	mux := http.NewServeMux()
	mux.Handle("/google.cloud.secretmanager.v1.SecretManagerService/", service)
	c.serveTokens(t, mux)
	c.Server = providertest.Serve(t, address, mux)
	return c
}

// Settings point the store here, with the credentials in the Secret of that name.
func (c *Cloud) Settings(secretName string) *v1alpha1.GCPStore {
	return &v1alpha1.GCPStore{
		Project: "example", Location: c.location, Endpoint: v1alpha1.HTTPSURL(c.URL), IAMEndpoint: v1alpha1.HTTPSURL(c.URL), CABundle: c.CABundle,
		WorkloadIdentityProvider: Provider, STSEndpoint: v1alpha1.HTTPSURL(c.URL),
		Auth: v1alpha1.GCPAuth{SecretRef: &v1alpha1.SecretRef{Name: secretName}},
	}
}

// Put adds a version to a secret, and returns its number.
func (c *Cloud) Put(name string, value []byte) string {
	return c.PutPayload(name, &pb.SecretPayload{Data: value, DataCrc32C: new(int64(crc32.Checksum(value, crc32.MakeTable(crc32.Castagnoli))))})
}

// PutPayload is Put with a checksum of the test's choosing.
func (c *Cloud) PutPayload(name string, payload *pb.SecretPayload) string {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.secrets[name] = append(c.secrets[name], payload)
	return strconv.Itoa(len(c.secrets[name]))
}

// Refuse answers reads of a secret with a gRPC status. The empty name stands for listings.
func (c *Cloud) Refuse(name string, refusal error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.refusals[name] = refusal
}

// Reader returns the service account that made the latest call.
func (c *Cloud) Reader() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.reader
}

// admit checks a call's token and routing header. mu must be held.
func (c *Cloud) admit(ctx context.Context, field, resource string) error {
	header := func(name string) string { return strings.Join(metadata.ValueFromIncomingContext(ctx, name), ",") }
	if c.reader = c.Tokens.Holder(header("authorization")); c.reader == "" {
		return status.Error(codes.Unauthenticated, "the token is not valid")
	}
	if header("x-goog-request-params") != field+"="+url.QueryEscape(resource) || !strings.HasPrefix(resource, c.parent) {
		return status.Error(codes.InvalidArgument, "the request is for another project or location")
	}
	return nil
}

// AccessSecretVersion is the service's method.
func (c *Cloud) AccessSecretVersion(ctx context.Context, request *pb.AccessSecretVersionRequest) (*pb.AccessSecretVersionResponse, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.admit(ctx, "name", request.GetName()); err != nil {
		return nil, err
	}
	name, version, _ := strings.Cut(strings.TrimPrefix(request.GetName(), c.parent+"/secrets/"), "/versions/")
	if err := c.refusals[name]; err != nil {
		return nil, err
	}
	number, _ := strconv.Atoi(version)
	if version == "latest" {
		number = len(c.secrets[name])
	}
	if number < 1 || number > len(c.secrets[name]) {
		return nil, status.Error(codes.NotFound, "no such secret or version")
	}
	return &pb.AccessSecretVersionResponse{Name: fmt.Sprintf("%s/secrets/%s/versions/%d", c.parent, name, number), Payload: c.secrets[name][number-1]}, nil
}

// ListSecrets is the service's method. Its first page is empty.
func (c *Cloud) ListSecrets(ctx context.Context, request *pb.ListSecretsRequest) (*pb.ListSecretsResponse, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.admit(ctx, "parent", request.GetParent()); err != nil {
		return nil, err
	}
	if err := c.refusals[""]; err != nil {
		return nil, err
	}
	pages := slices.AppendSeq([][]string{nil}, slices.Chunk(slices.Sorted(maps.Keys(c.secrets)), pageSize))
	number, _ := strconv.Atoi(request.GetPageToken())
	page := &pb.ListSecretsResponse{}
	for _, name := range pages[number] {
		page.Secrets = append(page.Secrets, &pb.Secret{Name: c.parent + "/secrets/" + name})
	}
	if number+1 < len(pages) {
		page.NextPageToken = strconv.Itoa(number + 1)
	}
	return page, nil
}
