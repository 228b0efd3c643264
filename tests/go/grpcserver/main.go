// Grpcserver is the interceptor scenarios' server. tests/interceptors/README.md has its contract.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net"
	"slices"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"semel.invalid/semel"
	"semel.invalid/semel/semelgrpc"
	pb "semel.invalid/tests/gen"
	"semel.invalid/tests/internal/scripted"
)

type server struct {
	Port    int
	Options struct {
		Ledger, Scope, Key, Namespace string
		Attributes, Costs             map[string]string
		Only                          []string
		FreeCodes                     []codes.Code `json:"free_codes"`
		AbandonCodes                  []codes.Code `json:"abandon_codes"`
		PassWhenDown                  []string     `json:"pass_when_down"`
	}
}

func main() {
	for _, s := range scripted.Read[[]server]("servers.json") {
		go s.serve()
	}
	select {}
}

func (s server) serve() {
	o := s.Options
	interceptor := scripted.Must(semelgrpc.NewInterceptor(scripted.Connect(o.Ledger), semelgrpc.Options{
		Scope:        o.Scope,
		Key:          o.Key,
		Namespace:    o.Namespace,
		Attributes:   o.Attributes,
		Costs:        o.Costs,
		FreeCodes:    o.FreeCodes,
		AbandonCodes: o.AbandonCodes,
		PassWhenDown: o.PassWhenDown,
		Only:         func(method string) bool { return o.Only == nil || slices.Contains(o.Only, method) },
	}))
	running := grpc.NewServer(grpc.ChainUnaryInterceptor(interceptor))
	pb.RegisterPaymentsServer(running, payments{})
	log.Fatal(running.Serve(scripted.Must(net.Listen("tcp", fmt.Sprint("127.0.0.1:", s.Port)))))
}

type payments struct{ pb.UnimplementedPaymentsServer }

func (payments) Pay(ctx context.Context, _ *pb.Request) (*pb.Reply, error)  { return followScript(ctx) }
func (payments) Look(ctx context.Context, _ *pb.Request) (*pb.Reply, error) { return followScript(ctx) }

func (payments) Watch(_ *pb.Request, stream grpc.ServerStreamingServer[pb.Reply]) error {
	reply, err := followScript(stream.Context())
	if err != nil {
		return err
	}
	return stream.Send(reply)
}

type script struct {
	Waits               bool
	Costs               map[string]uint64
	Code                codes.Code
	Fails, Text, Detail string
}

func followScript(ctx context.Context) (*pb.Reply, error) {
	name := metadata.ValueFromIncomingContext(ctx, "x-script")[0]
	does := scripted.Read[script](name + ".json")
	scripted.RecordRun(name, scripted.AttemptNumber(ctx))
	if does.Waits && scripted.WaitForGo(ctx, name) != nil {
		return nil, status.Error(codes.Canceled, "the handler was cancelled")
	}
	scripted.StateCosts(ctx, does.Costs)
	_ = grpc.SetTrailer(ctx, metadata.Pairs("x-handler", "ran"))

	switch failure := errors.New("the script says to fail"); {
	case does.Fails == "throws":
		return nil, failure
	case does.Fails == "no effect":
		return nil, semel.AttemptFrom(ctx).NoEffect(failure)
	case does.Code != codes.OK && does.Detail != "":
		return nil, scripted.Must(status.New(does.Code, does.Text).WithDetails(&pb.Reply{Text: does.Detail})).Err()
	case does.Code != codes.OK:
		return nil, status.Error(does.Code, does.Text)
	}
	return &pb.Reply{Text: does.Text}, nil
}
