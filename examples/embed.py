"""Computes a feature vector for each image with MobileNet. It has a memory leak to find."""

from mxnet import gluon, nd

backbone = gluon.model_zoo.vision.mobilenet0_5().features[:-2]
backbone.initialize()
backbone.hybridize()

kept = []
for _ in range(60):
    images = nd.random.uniform(shape=(16, 3, 128, 128))
    feature_maps = backbone(images)
    kept.append(feature_maps)
    feature_maps.wait_to_read()
vectors = nd.concat(*(maps.mean(axis=(2, 3)) for maps in kept), dim=0)
print(f"{len(vectors.asnumpy())} vectors")
