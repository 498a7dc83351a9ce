// Package gcp reads Google Cloud Secret Manager.
//
// It calls the SDK's generated gRPC client directly. The wrapper around that adds
// retries and settings from the environment, which a provider must not have.
package gcp

import (
	"cmp"
	"context"
	"hash/crc32"
	"net"
	"net/url"
	"path"
	"regexp"
	"time"

	pb "cloud.google.com/go/secretmanager/apiv1/secretmanagerpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/keyferry/keyferry/api/v1alpha1"
	"github.com/keyferry/keyferry/providers"
	"github.com/keyferry/keyferry/providers/internal/sessions"
	"github.com/keyferry/keyferry/providers/internal/spelling"
	"github.com/keyferry/keyferry/providers/internal/transport"
)

// pageSize keeps a page within the limit of a reply, although each secret comes with its labels and annotations.
const pageSize = 100

var (
	isName    = spelling.Of(`[\w-]+`, 255)
	isVersion = spelling.Of(`[\w-]*`, 63)
	// Google has no error code for this alone.
	disabledPattern = regexp.MustCompile(`(DISABLED|DESTROYED) state`)
)

// CheckName refuses what is not a secret's plain name.
func CheckName(path string) error {
	if !isName(path) {
		return providers.Errorf(providers.Invalid,
			"%q is not a Secret Manager name: use up to 255 letters, digits, _ and -, without projects/…; another project or location is another source", path)
	}
	return nil
}

type provider struct {
	*identity
	// parent is the project, and the location if there is one, as a resource name.
	parent     string
	connection *grpc.ClientConn
	client     pb.SecretManagerServiceClient
}

// New returns a provider for one project's global secrets, or for those of one of its regions.
func New(ctx context.Context, settings *v1alpha1.GCPStore, secrets providers.Credentials) (providers.Provider, error) {
	trust, err := transport.TrustAlso(settings.CABundle)
	if err != nil {
		return nil, err
	}
	id, err := newIdentity(ctx, settings, secrets, transport.NewClient(trust))
	if err != nil {
		return nil, err
	}
	parent, address, err := locate(settings)
	if err != nil {
		return nil, err
	}
	// By default gRPC waits up to two minutes to reconnect, and fails every call meanwhile.
	reconnect := backoff.DefaultConfig
	reconnect.MaxDelay = 2 * time.Second
	connection, err := grpc.NewClient("passthrough:///"+address,
		grpc.WithTransportCredentials(credentials.NewTLS(trust)), grpc.WithDisableRetry(), grpc.WithUserAgent("keyferry"),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(transport.MaxReplySize)), grpc.WithMaxHeaderListSize(transport.MaxHeaderSize),
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: reconnect, MinConnectTimeout: transport.ConnectTimeout}),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: transport.PingAfter, Timeout: transport.PingTimeout}))
	if err != nil {
		return nil, peer.BadAddress()
	}
	return &provider{id, parent, connection, pb.NewSecretManagerServiceClient(connection)}, nil
}

func locate(settings *v1alpha1.GCPStore) (parent, address string, err error) {
	parent, public := "projects/"+settings.Project, "https://secretmanager.googleapis.com"
	if settings.Location != "" {
		parent, public = parent+"/locations/"+settings.Location, "https://secretmanager."+settings.Location+".rep.googleapis.com"
	}
	endpoint, err := url.Parse(cmp.Or(string(settings.Endpoint), public))
	if err != nil {
		return "", "", peer.BadAddress()
	}
	return parent, net.JoinHostPort(endpoint.Hostname(), cmp.Or(endpoint.Port(), "443")), nil
}

func (p *provider) Read(ctx context.Context, request providers.Request) (providers.Secret, error) {
	if !isVersion(request.Version) {
		return providers.Secret{}, providers.Errorf(providers.Invalid, "%q is not a version: use a number or an alias", request.Version)
	}
	var reply *pb.AccessSecretVersionResponse
	err := p.as(ctx, request, func(ctx context.Context) (err error) {
		reply, err = p.access(ctx, request)
		return err
	})
	if err != nil {
		return providers.Secret{}, readFailure(request, err)
	}
	payload := reply.GetPayload()
	switch {
	case payload == nil:
		return providers.Secret{}, peer.Garbled()
	case payload.DataCrc32C != nil && payload.GetDataCrc32C() != int64(crc32.Checksum(payload.GetData(), crc32.MakeTable(crc32.Castagnoli))):
		return providers.Secret{}, providers.Errorf(providers.Unavailable, "%q does not match its checksum, so it was damaged on the way: check any proxy", request.Path)
	}
	return providers.Secret{Data: payload.GetData(), Version: path.Base(reply.GetName())}.WithinLimit(request.Path)
}

func (p *provider) access(ctx context.Context, request providers.Request) (*pb.AccessSecretVersionResponse, error) {
	name := p.parent + "/secrets/" + request.Path + "/versions/" + cmp.Or(request.Version, "latest")
	return p.client.AccessSecretVersion(routed(ctx, "name", name), &pb.AccessSecretVersionRequest{Name: name})
}

func readFailure(request providers.Request, err error) error {
	name := request.Path
	switch refusal := status.Convert(err); {
	case refusal.Code() == codes.NotFound:
		return providers.Errorf(providers.NotFound, "%s has no secret %q, or not that version of it: check the name and the source's project and location", peer, name)
	case refusal.Code() == codes.FailedPrecondition && disabledPattern.MatchString(refusal.Message()):
		return providers.Errorf(providers.NotFound, "that version of %q is disabled or destroyed: enable it, or add a new one", name)
	case refusal.Code() == codes.FailedPrecondition:
		return providers.Errorf(providers.Denied, "%s cannot give %q as it stands: check that its KMS key is enabled, and the project's billing", peer, name)
	case isDenial(err):
		return providers.Errorf(providers.Denied, "Google denies %s %q, which may also not exist: grant roles/secretmanager.secretAccessor on it", sessions.Who(request), name)
	}
	return classify(err)
}

func (p *provider) List(ctx context.Context, request providers.Request) ([]string, error) {
	if request.Path != "" {
		return nil, providers.NoFolders(request.Path)
	}
	return providers.ListPages("", func(token string) (names []string, next string, err error) {
		var page *pb.ListSecretsResponse
		err = p.as(ctx, request, func(ctx context.Context) (err error) {
			page, err = p.client.ListSecrets(routed(ctx, "parent", p.parent), &pb.ListSecretsRequest{Parent: p.parent, PageSize: pageSize, PageToken: token})
			return err
		})
		if isDenial(err) {
			return nil, "", providers.Errorf(providers.Denied, "Google denies %s a listing: grant secretmanager.secrets.list on the project, or name each secret", sessions.Who(request))
		}
		for _, secret := range page.GetSecrets() {
			names = append(names, path.Base(secret.GetName()))
		}
		return names, page.GetNextPageToken(), classify(err)
	})
}

// routed adds the header by which Google routes a call to its resource.
func routed(ctx context.Context, field, resource string) context.Context {
	return metadata.AppendToOutgoingContext(ctx, "x-goog-request-params", url.Values{field: {resource}}.Encode())
}

// as calls Google with the token of whom the request names.
func (p *provider) as(ctx context.Context, request providers.Request, call func(context.Context) error) error {
	return p.tokens.Use(ctx, sessions.OrRole(request, p.settings.Auth.Role), func(token string) (dead bool, err error) {
		if err = call(metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer "+token)); status.Code(err) != codes.Unauthenticated {
			return false, err
		}
		return true, providers.Errorf(providers.Denied, "%s does not accept the token of %s: check that its service account is enabled", peer, sessions.Who(request))
	})
}

// Check sends no token where keyferry has no identity, and Google's complaint of that proves the address.
func (p *provider) Check(ctx context.Context) (err error) {
	probe := func(ctx context.Context) error {
		_, err := p.access(ctx, providers.Request{Path: providers.ProbeName})
		return err
	}
	if !p.settings.Auth.None {
		err = p.as(ctx, providers.Request{}, probe)
	} else if err = probe(ctx); status.Code(err) == codes.Unauthenticated && !isPlainHTTP(err) {
		return nil
	}
	if isDenial(err) || status.Code(err) == codes.NotFound {
		return nil
	}
	return classify(err)
}

func (p *provider) Close() {
	_ = p.connection.Close()
	p.http.CloseIdleConnections()
}
