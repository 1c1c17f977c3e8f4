// Makes one call of the Container Runtime Interface, as a kubelet would. Debian has no crictl.
//
// usage: cri SOCKET METHOD <REQUEST.json >RESPONSE.json
package main

import (
	"context"
	"encoding/json"
	"log"
	"os"
	"reflect"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

func must(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func main() {
	connection, err := grpc.Dial("unix://"+os.Args[1], grpc.WithTransportCredentials(insecure.NewCredentials()))
	must(err)
	method := reflect.ValueOf(cri.NewRuntimeServiceClient(connection)).MethodByName(os.Args[2])
	if !method.IsValid() {
		method = reflect.ValueOf(cri.NewImageServiceClient(connection)).MethodByName(os.Args[2])
	}
	request := reflect.New(method.Type().In(1).Elem())
	input := json.NewDecoder(os.Stdin)
	input.DisallowUnknownFields()
	must(input.Decode(request.Interface()))
	results := method.Call([]reflect.Value{reflect.ValueOf(context.Background()), request})
	err, _ = results[1].Interface().(error)
	must(err)
	must(json.NewEncoder(os.Stdout).Encode(results[0].Interface()))
}
