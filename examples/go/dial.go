package main

import (
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	_ "google.golang.org/grpc/health" // Without it, the config's health checks are off.
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/resolver"
	"google.golang.org/grpc/resolver/manual"
)

// dial connects to a fixed list of replicas. Where one name resolves to them all, dial
// "dns:///NAME:50051" and leave the resolver out.
func dial(replicas []string, serviceConfig string) (*grpc.ClientConn, error) {
	var state resolver.State
	for _, replica := range replicas {
		state.Addresses = append(state.Addresses, resolver.Address{Addr: replica})
	}
	list := manual.NewBuilderWithScheme("replicas")
	list.InitialState(state)

	return grpc.NewClient("replicas:///semel",
		grpc.WithResolvers(list),
		grpc.WithDefaultServiceConfig(serviceConfig),
		// Pings find a frozen replica while a Reserve may rightly be waiting for a minute.
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: 10 * time.Second, Timeout: 3 * time.Second}),
		grpc.WithTransportCredentials(insecure.NewCredentials()),
	)
}
